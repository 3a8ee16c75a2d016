"""The models of examples/recommenders in PyTorch, each with its own reading of the data.

python peer.py record           writes a small log and the weights that each model ends with, beside this file
python peer.py train DIR SEED   trains the two retrieval models on the files of split.mjs, and prints their scores
"""

import csv
import json
import math
import random
import sys
from collections import Counter
from datetime import datetime, timezone
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

HERE = Path(__file__).parent
GENRES = ["Action", "Comedy", "Drama", "War"]
USERS, FILMS = 13, 17


def read(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def ids(rows, column):
    return torch.tensor([int(row[column]) for row in rows])


def liked(rows):
    return torch.tensor([float(float(row["rating"]) >= 4) for row in rows])


def padded(lists):
    """The lists as [rows, steps], and which places are real."""
    tokens = nn.utils.rnn.pad_sequence([torch.tensor(one) for one in lists], batch_first=True)
    return tokens, torch.arange(tokens.shape[1]) < torch.tensor([len(one) for one in lists])[:, None]


def histories(rows):
    by_user = {}
    for row in rows:
        by_user.setdefault(row["userId"], []).append(int(row["movieId"]))
    return by_user


class Ranker(nn.Module):
    def __init__(self, rows):
        super().__init__()
        self.rows = rows
        self.users = nn.Embedding(USERS, 16)
        self.films = nn.Embedding(FILMS, 16)

    def fields(self, batch):
        genres = torch.tensor([[float(genre in row["genres"].split("|")) for genre in GENRES] for row in batch])
        return self.users(ids(batch, "userId")), self.films(ids(batch, "movieId")), genres

    def loss(self, batch):
        return F.binary_cross_entropy_with_logits(self(batch)[:, 0], liked(batch))


class DeepFm(Ranker):
    def __init__(self, rows):
        super().__init__(rows)
        self.kinds = nn.Linear(len(GENRES), 16)
        self.hidden = nn.Linear(48, 64)
        self.deep = nn.Linear(64, 1)
        self.userBias = nn.Embedding(USERS, 1)
        self.filmBias = nn.Embedding(FILMS, 1)

    def forward(self, batch):
        user, film, genres = self.fields(batch)
        kind = self.kinds(genres)
        pairs = (user * film + user * kind + film * kind).sum(1, keepdim=True)
        deep = self.deep(self.hidden(torch.cat([user, film, kind], 1)).relu())
        return self.userBias(ids(batch, "userId")) + self.filmBias(ids(batch, "movieId")) + pairs + deep


class Dlrm(Ranker):
    def __init__(self, rows):
        super().__init__(rows)
        self.lower = nn.Linear(len(GENRES) + 15, 32)
        self.bottom = nn.Linear(32, 16)
        self.top = nn.Linear(19, 64)
        self.out = nn.Linear(64, 1)

    def calendar(self, seconds):
        times = ids(self.rows, "timestamp").tolist()
        weekday = datetime.fromtimestamp(seconds, timezone.utc).isoweekday() % 7
        angles = [math.tau * k * weekday / 7 for k in (1, 2, 3)] + [math.tau * k * (seconds % 86400) / 86400 for k in (1, 2, 3, 4)]
        trend = 2 * (seconds - min(times)) / (max(times) - min(times)) - 1
        return [trend] + [wave(angle) for angle in angles for wave in (math.sin, math.cos)]

    def forward(self, batch):
        user, film, genres = self.fields(batch)
        time = torch.tensor([self.calendar(int(row["timestamp"])) for row in batch])
        bottom = self.bottom(self.lower(torch.cat([genres, time], 1)).relu()).relu()
        vectors = torch.stack([bottom, user, film], 1)
        first, second = torch.triu_indices(3, 3, 1)
        pairs = (vectors @ vectors.mT)[:, first, second]
        return self.out(self.top(torch.cat([bottom, pairs], 1)).relu())


class Dcn(Ranker):
    def __init__(self, rows):
        super().__init__(rows)
        width = 32 + len(GENRES)
        self.crossed = nn.ModuleList(nn.Linear(16, width) for _ in range(3))
        for step in self.crossed:
            step.down = nn.Parameter(torch.empty(16, width))
        self.hidden = nn.Linear(width, 64)
        self.out = nn.Linear(64, 1)

    def forward(self, batch):
        x = first = torch.cat(self.fields(batch), 1)
        for step in self.crossed:
            x = first * step(x @ step.down.T) + x
        return self.out(self.hidden(x).relu())


class Din(Ranker):
    def __init__(self, rows):
        before, windows = {}, []
        for row in sorted(rows, key=lambda row: int(row["timestamp"])):
            past = before.setdefault(row["userId"], [])
            if past:
                windows.append((int(past[-1]["timestamp"]), {**row, "past": [int(one["movieId"]) for one in past[-20:]]}))
            past.append(row)
        super().__init__([row for _, row in sorted(windows, key=lambda window: window[0])])
        self.interest = nn.ModuleDict({"hidden": nn.Linear(64, 32), "score": nn.Linear(32, 1)})
        self.hidden = nn.Linear(48, 64)
        self.out = nn.Linear(64, 1)

    def forward(self, batch):
        user, film, _ = self.fields(batch)
        tokens, is_real = padded([row["past"] for row in batch])
        h = self.films(tokens)
        q = film[:, None].expand_as(h)
        weights = self.interest.score(self.interest.hidden(torch.cat([q, h, q - h, q * h], 2)).relu())
        interest = (weights * is_real[..., None] * h).sum(1)
        return self.out(self.hidden(torch.cat([user, film, interest], 1)).relu())


class Mmoe(Ranker):
    def __init__(self, rows):
        super().__init__(rows)
        width = 32 + len(GENRES)
        experts = nn.ModuleList(nn.Sequential(nn.Linear(width, 32), nn.ReLU()) for _ in range(4))
        gates = nn.ModuleDict({task: nn.Linear(width, 4) for task in ("like", "stars")})
        self.shared = nn.ModuleDict({"experts": experts, "gates": gates})
        self.likeTower, self.starsTower = (nn.ModuleDict({"hidden": nn.Linear(32, 16), "out": nn.Linear(16, 1)}) for _ in range(2))

    def loss(self, batch):
        x = torch.cat(self.fields(batch), 1)
        outputs = torch.stack([expert(x) for expert in self.shared.experts], 1)
        like, stars = (
            tower.out(tower.hidden((gate(x).softmax(1)[..., None] * outputs).sum(1)).relu())[:, 0]
            for tower, gate in zip((self.likeTower, self.starsTower), self.shared.gates.values())
        )
        known, ratings = (torch.tensor([float(row["rating"]) for row in rows]) for rows in (self.rows, batch))
        scaled = (ratings - known.mean()) / known.std(correction=0)
        return F.binary_cross_entropy_with_logits(like, liked(batch)) + 0.5 * F.mse_loss(stars, scaled)


class Retriever(nn.Module):
    def __init__(self, rows, items, films, group):
        super().__init__()
        self.rows, self.group = rows, group
        self.counts = Counter(items)
        self.log_shares = (torch.bincount(torch.tensor(items), minlength=films).clamp(min=1) / len(items)).log()
        self.films = nn.Embedding(films, 64)
        nn.init.normal_(self.films.weight, std=0.05)

    def loss(self, batch):
        losses = []
        for first in range(0, len(batch), self.group):
            queries, items = self.pairs(batch[first : first + self.group])
            logits = queries @ self.films(items).T - self.log_shares[items]
            is_accident = (items[:, None] == items) & ~torch.eye(len(items), dtype=torch.bool)
            losses.append(F.cross_entropy(logits.masked_fill(is_accident, -math.inf), torch.arange(len(items)), reduction="none"))
        return torch.cat(losses).mean()

    def scores(self, cases):
        """Recall@50 and NDCG@10, from each user's query, earlier films and last film."""
        ranks = []
        for query, seen, film in cases:
            offered = [one for one in self.counts if one not in seen]
            if film in offered:
                dots = self.films.weight[offered] @ query
                ranks.append(int((dots >= dots[offered.index(film)]).sum()))
        gain = sum(1 / math.log2(1 + rank) for rank in ranks if rank <= 10)
        return {"recall@50": sum(rank <= 50 for rank in ranks) / len(cases), "ndcg@10": gain / len(cases)}


class TwoTower(Retriever):
    def __init__(self, rows, users=USERS, films=FILMS, group=8, dropout=0.0):
        super().__init__(rows, ids(rows, "movieId").tolist(), films, group)
        self.users = nn.Embedding(users, 64)
        self.drop = nn.Dropout(dropout)
        nn.init.normal_(self.users.weight, std=0.05)

    def pairs(self, batch):
        return self.drop(self.users(ids(batch, "userId"))), ids(batch, "movieId")

    def test(self, rows):
        return self.scores([(self.users.weight[int(user)], set(films[:-1]), films[-1]) for user, films in histories(rows).items()])


class Decoder(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(64), nn.LayerNorm(64)
        self.attend = nn.MultiheadAttention(64, 1, batch_first=True)
        self.up, self.down = nn.Linear(64, 64), nn.Linear(64, 64)
        self.drop = nn.Dropout(dropout)

    def forward(self, x):
        y = self.norm1(x)
        is_later = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1)
        x = x + self.drop(self.attend(y, y, y, attn_mask=is_later, need_weights=False)[0])
        return x + self.drop(self.down(self.up(self.norm2(x)).relu()))


class SasRec(Retriever):
    def __init__(self, rows, films=FILMS, group=2, dropout=0.0):
        lists = [one[-128:] for one in histories(rows).values()]
        super().__init__(lists, [film for one in lists for film in one], films, group)
        self.places = nn.Embedding(128, 64)
        self.drop = nn.Dropout(dropout)
        self.stack = nn.Sequential(Decoder(dropout), Decoder(dropout))
        self.query = nn.LayerNorm(64)
        nn.init.normal_(self.places.weight, std=0.05)

    def forward(self, tokens):
        return self.query(self.stack(self.drop(8 * self.films(tokens) + self.places.weight[: tokens.shape[1]])))

    def pairs(self, batch):
        tokens, is_real = padded(batch)
        return self(tokens)[:, :-1][is_real[:, 1:]], tokens[:, 1:][is_real[:, 1:]]

    def test(self, rows):
        lists = [one[-128:] for one in histories(rows).values()]
        return self.scores([(self(torch.tensor([one[:-1]]))[0, -1], set(one[:-1]), one[-1]) for one in lists])


def fit(model, optimizers, passes, batch_size, shuffle):
    rows = list(model.rows)
    for _ in range(passes):
        if shuffle:
            random.shuffle(rows)
        for first in range(0, len(rows), batch_size):
            model.zero_grad()
            model.loss(rows[first : first + batch_size]).backward()
            for optimizer in optimizers:
                optimizer.step()
    model.eval()


def write_log():
    random.seed(0)
    times = iter(random.sample(range(1_500_000_000, 1_510_000_000), 1000))
    ratings = [
        f"{user},{film},{random.choice([1.0, 2.5, 3.0, 4.0, 4.5, 5.0])},{next(times)}\n"
        for user in range(USERS)
        for film in random.sample(range(FILMS), random.randint(3, 10))
    ]
    movies = [f"{film},{'|'.join(random.sample(GENRES, random.randint(1, 3)))}\n" for film in range(FILMS)]
    (HERE / "ratings.csv").write_text("userId,movieId,rating,timestamp\n" + "".join(ratings))
    (HERE / "movies.csv").write_text("movieId,genres\n" + "".join(movies))


def record():
    write_log()
    genres = {row["movieId"]: row["genres"] for row in read(HERE / "movies.csv")}
    rows = [{**row, "genres": genres[row["movieId"]]} for row in read(HERE / "ratings.csv")]
    whole = sorted(rows, key=lambda row: (int(row["userId"]), int(row["timestamp"])))
    earlier = [row for row, after in zip(whole, whole[1:]) if row["userId"] == after["userId"]]
    models = {"deepfm": DeepFm(rows), "dlrm": Dlrm(rows), "dcnv2": Dcn(rows), "din": Din(rows), "mmoe": Mmoe(rows)}
    recorded = {}
    for name, model in {**models, "two-tower": TwoTower(earlier), "sasrec": SasRec(earlier)}.items():
        # The test makes the same first weights.
        for number, tensor in enumerate(model.parameters()):
            places = torch.arange(tensor.numel(), dtype=torch.float64)
            tensor.data = (0.2 * (places * places * 0.7 + places + number).sin()).float().reshape(tensor.shape)
        fit(model, [torch.optim.SGD(model.parameters(), 0.2)], 2, 6 if name == "sasrec" else 28, False)
        tensors = {
            key: {"shape": list(tensor.shape), "sample": [round(x, 6) for x in tensor.flatten()[:: math.ceil(tensor.numel() / 47)].tolist()]}
            for key, tensor in model.named_parameters()
        }
        recorded[name] = {"tensors": tensors, "test": model.test(whole) if name not in models else None}
    lines = (f"{json.dumps(name)}:{json.dumps(case, separators=(',', ':'))}" for name, case in recorded.items())
    (HERE / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def train(folder, seed):
    random.seed(seed)
    torch.manual_seed(seed)
    earlier, whole = read(folder / "earlier.csv"), read(folder / "all.csv")
    numbers = {film: number for number, film in enumerate({row["movieId"]: None for row in whole})}
    earlier, whole = ([{**row, "movieId": numbers[row["movieId"]]} for row in rows] for rows in (earlier, whole))

    model = TwoTower(earlier, int(ids(whole, "userId").max()) + 1, len(numbers), 1024, 0.3)
    fit(model, [torch.optim.Adagrad(model.parameters(), 0.1)], 8, 512, True)
    with torch.no_grad():
        print("two-tower", model.test(whole))

    model = SasRec(earlier, len(numbers), 16, 0.3)
    dense = [tensor for tensor in model.parameters() if tensor is not model.films.weight]
    fit(model, [torch.optim.Adam(dense, 0.002), torch.optim.Adagrad([model.films.weight], 0.03)], 15, 8, True)
    with torch.no_grad():
        print("sasrec", model.test(whole))


if sys.argv[1] == "record":
    record()
else:
    train(Path(sys.argv[2]), int(sys.argv[3]))
