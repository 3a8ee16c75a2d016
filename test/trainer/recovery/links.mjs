// Loopback links that can be cut: each forwards a port to another, and while it is cut holds all bytes back, as a network does.
import { once } from "node:events";
import { connect, createServer } from "node:net";

export class Link {
  #cuts = 0;
  #sockets = new Set();
  #listener = createServer((near) => {
    const far = connect(this.target, "127.0.0.1");
    for (const [from, to] of [
      [near, far],
      [far, near],
    ]) {
      this.#sockets.add(from.setNoDelay());
      from.on("data", (bytes) => to.write(bytes)).on("error", () => {});
      from.on("close", () => void this.#whenWhole().then(() => (this.#sockets.delete(from), to.end())));
      if (this.#cuts > 0) from.pause();
    }
  });

  static async to(target) {
    const link = Object.assign(new Link(), { target });
    await once(link.#listener.listen(0, "127.0.0.1"), "listening");
    return link;
  }

  get address() {
    return `127.0.0.1:${this.#listener.address().port}`;
  }

  cut() {
    this.#cuts++;
    for (const socket of this.#sockets) socket.pause();
  }

  heal() {
    if (--this.#cuts > 0) return;
    for (const socket of this.#sockets) socket.resume();
    this.#listener.emit("healed");
  }

  close() {
    this.#listener.close();
    for (const socket of this.#sockets) socket.destroy();
  }

  async #whenWhole() {
    if (this.#cuts > 0) await once(this.#listener.setMaxListeners(0), "healed");
  }
}
