// Starts `scull serve`, and asks it over HTTP.
import { connect } from "node:net";
import { text } from "node:stream/consumers";
import type { Command, Workspace } from "../support/cli.js";
import { eventsOf } from "../support/here.js";

export interface Server {
  command: Command;
  address: string;
  /** Posts `body`, as JSON unless it is text or bytes already. With none, it gets. */
  ask(path: string, body?: unknown, headers?: Record<string, string>): Promise<[status: number, answer: any]>;
  metric(name: string): Promise<number>;
}

export async function startServer(work: Workspace, line: string): Promise<Server> {
  const command = work.scull(`serve ${line} --json${line.includes("--listen") ? "" : " --listen 127.0.0.1:0"}`);
  const { address } = await command.event("listening");
  return {
    command,
    address,
    async ask(path, given, headers) {
      const body = typeof given === "string" || Buffer.isBuffer(given) ? given : JSON.stringify(given);
      const response = await fetch(`http://${address}${path}`, { method: body ? "POST" : "GET", body, headers });
      return [response.status, await response.json()];
    },
    async metric(name) {
      const lines = (await (await fetch(`http://${address}/metrics`)).text()).split("\n");
      return Number(lines.find((line) => line.startsWith(`scull_serve_${name} `))?.split(" ")[1]);
    },
  };
}

/** What `scull predict --json` prints, less the event's name. */
export async function predicted(work: Workspace, line: string): Promise<any[]> {
  const events = await eventsOf(work, `predict ${line}`);
  return events.map((event) => Object.fromEntries(Object.entries(event).filter(([key]) => key !== "event")));
}

/** Requests that reach the server in one packet, and so wait for the model together. Returns each status and answer. */
export async function askTogether({ address }: Server, path: string, bodies: unknown[]): Promise<[number, any][]> {
  const socket = connect(Number(address.split(":")[1]), "127.0.0.1");
  const requests = bodies.map((body, i) => {
    const json = JSON.stringify(body);
    const closing = i === bodies.length - 1 ? "Connection: close\r\n" : "";
    return `POST ${path} HTTP/1.1\r\nHost: test\r\n${closing}Content-Length: ${Buffer.byteLength(json)}\r\n\r\n${json}`;
  });
  socket.write(requests.join(""));
  return (await text(socket))
    .split("HTTP/1.1 ")
    .slice(1)
    .map((response) => [Number.parseInt(response), JSON.parse(response.split("\r\n\r\n")[1])]);
}

export const tensor = (name: string, datatype: string, data: unknown[], shape = [data.length]) => ({
  name,
  datatype,
  shape,
  data,
});

export const byName = (tensors: any[]): Record<string, any> =>
  Object.fromEntries(tensors.map((one) => [one.name, one]));
