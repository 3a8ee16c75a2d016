// The public types of serving.

export interface LoadOptions {
  /** Where to compute; by default `cpu`. `auto` takes a hardware GPU, else the CPU. */
  readonly device?: "cpu" | "webgpu" | "auto";
  /** Threads of the CPU back end; by default 1. More help large models and batches, and change no result. */
  readonly threads?: number;
  /** The layer whose output is wanted in place of the prediction. Only the columns that it needs are read. */
  readonly layer?: string;
  /** Adds each row's `cost`. The rows then need their labels. */
  readonly cost?: boolean;
  /** For a retrieval model: a file or pattern of items. Each row is then a query, and gets its `top` of them. */
  readonly candidates?: string;
  /** With `candidates`: a file or pattern of users and the items that they have had, which are left out. */
  readonly seen?: string;
  /** The path of the job, if it is a module. A saved model holds no code, and regains it by importing this. */
  readonly module?: string;
  /** Keeps the model at the newest state that its run has published. Deltas are applied between batches. */
  readonly follow?: boolean;
  /** Gets the events of `follow`. By default a note is a warning of the process. */
  readonly onEvent?: (event: ModelEvent) => void;
  /** How many calls may be unanswered before another is refused with a `BusyError`; by default 4,096. */
  readonly maxWaitingCalls?: number;
  /** How long a batch may wait and compute before its call fails with a `BusyError`; by default 60,000. */
  readonly timeoutMs?: number;
  /** How long after the last long sequence the memory that it took is given back; by default 30,000. */
  readonly releaseAfterMs?: number;
  /** Keeps the sparse tables on parameter servers: how many to start here, or the HOST:PORT of each `scull pserver`. */
  readonly pservers?: number | readonly string[];
  /** With `pservers`: how many recently read rows of each table the model keeps itself; by default 65,536. */
  readonly cacheRows?: number;
  /** For `pservers` by address: uses TLS, with the certificates to trust as PEM text, and the name to verify. */
  readonly tls?: { readonly ca?: string; readonly name?: string };
  /** For `pservers` by address: the token that they ask for. */
  readonly token?: string;
  /** For `pservers` by address: allows the token to go beyond loopback without TLS. */
  readonly insecure?: boolean;
}

export type ModelEvent =
  /** A newer state now answers. `step` is absent for a run's finished model. */
  | { readonly event: "updated"; readonly step?: number }
  /** A newer state cannot be used, and the last good one goes on answering. */
  | { readonly event: "note"; readonly message: string };

/** Changes to the job's `generate`, for a model that generates text. */
export interface GenerateOptions {
  /** The sequences that the search keeps, from 1 to 256. */
  readonly beam?: number;
  /** Above 0, samples each token in place of searching. */
  readonly temperature?: number;
  /** Above 0, samples only among this many of the likeliest tokens. */
  readonly topK?: number;
  /** Samples only among the fewest of those whose probabilities add up to this, from 0 to 1. */
  readonly topP?: number;
  /** For sampling. The same seed and rows give the same texts. */
  readonly seed?: number;
  /** The most tokens to add. */
  readonly maxLength?: number;
}

export interface PredictOptions {
  readonly generate?: GenerateOptions;
  /** With `candidates`: how many of the best to give, from 1 to 10,000; by default 10. */
  readonly top?: number;
}

export interface StreamOptions {
  readonly generate?: GenerateOptions;
  /** Stops the work, and makes the stream throw the signal's reason. */
  readonly signal?: AbortSignal;
}

/** What one of a model's heads predicts for a row. */
export interface HeadPrediction {
  /**
   * The row's values, or a list for each token. A classifier's are probabilities, and a generated text's are its ids.
   * A mask is a list of class numbers for each line of pixels.
   */
  readonly output: number[] | number[][];
  /** The likeliest class, or the generated text. A list holds each token's class, or all the classes that hold. */
  readonly label?: string | string[];
  /** The tokens that `output` has a list for, as the vocabulary spells them. */
  readonly tokens?: string[];
}

/** A row's result, with the fields and numbers that `scull predict --json` prints. It begins with the first head's. */
export interface Prediction extends HeadPrediction {
  /** Each head's by its name, for a model that has several. */
  readonly heads?: Readonly<Record<string, HeadPrediction>>;
  /** With `candidates`: the best, in order. `output` is then the query's vector. */
  readonly top?: readonly { readonly id: string; readonly score: number }[];
  /** With the option `cost`. */
  readonly cost?: number | null;
  /** Of a generated text. */
  readonly logProbability?: number;
  /** The job's inputs that held an id, a word or a feature that training never saw, or that the model has not kept. */
  readonly unknown: string[];
}

/** A column that every row must have. */
export interface ModelColumn {
  /** Its name or, if the training file had no header, its number from 0. */
  readonly name: string | number;
  /** The type of the input that reads it. */
  readonly type: "dense" | "sparse" | "class" | "ids" | "buckets" | "date" | "text" | "subwords" | "image" | "mask";
  /** Whether the model sees it as tokens or frames, of any number. */
  readonly sequence: boolean;
}

/**
 * A model that is ready to predict. Any number of calls may overlap, and none affects another's result. If its process
 * dies, another is started with the same model.
 */
export interface LoadedModel {
  readonly columns: readonly ModelColumn[];
  /** The names of a classifier's or tagger's classes, in the order of `output`. */
  readonly classes: readonly string[] | undefined;
  /** For a model of several heads: each one's name, and its classes if it has any. */
  readonly heads: readonly { readonly name: string; readonly classes?: readonly string[] }[] | undefined;
  /** The step of the state that answers, if its run published it while training. */
  readonly step: number | undefined;
  /** Where it computes. */
  readonly device: "cpu" | "webgpu";

  /**
   * Predicts one row, which is copied before this returns.
   *
   * @param row An object by column name or, if the training file had no header, an array or typed array of its cells.
   * A value is a number, text, a boolean, a bigint, null, a date, a list, a typed array, an object of sparse features,
   * or the bytes of an image's file.
   * @throws `UsageError` for a bad row, naming its column, and `BusyError` past the limits of `LoadOptions`.
   */
  predict(row: object, options?: PredictOptions): Promise<Prediction>;

  /**
   * Predicts up to 65,536 rows, in order and, but for `follow`, all by the same model. They are copied a batch at a time, with other calls
   * answered in between, so they must not change until this settles. One bad row fails the call.
   */
  predictMany(rows: readonly object[], options?: PredictOptions): Promise<Prediction[]>;

  /**
   * Generates one row's text, in pieces that add up to the `label` of `predict`, and then returns that prediction. The
   * row is read, and the work begins, when the first piece is asked for. Leaving the loop stops the work.
   *
   * @throws `UsageError` for a model that does not generate, and `BusyError` if a token takes over `timeoutMs`.
   */
  stream(row: object, options?: StreamOptions): AsyncGenerator<string, Prediction, undefined>;

  /**
   * Loads the model in `dir`, by default the current one's folder, with the same options. The old model answers until
   * the new one is ready, and stays if that cannot be loaded. Resolves once the old one has finished its calls and
   * released its memory. Swaps take effect in the order of their calls.
   */
  swap(dir?: string): Promise<void>;

  /** Refuses new calls, finishes those under way, and resolves once the memory is released. It may be repeated. */
  dispose(): Promise<void>;
}
