// HOST:PORT addresses.

import { BlockList, isIPv6 } from "node:net";

export interface Address {
  readonly host: string;
  readonly port: number;
}

/** Reads HOST:PORT, with an IPv6 host in brackets. */
export function parseAddress(text: string): Address | undefined {
  const match = /^(?:\[([\da-f:.]+)\]|([\w.-]+)):(\d{1,5})$/i.exec(text);
  return match && Number(match[3]) <= 65535 ? { host: match[1] ?? match[2], port: Number(match[3]) } : undefined;
}

export function formatAddress({ host, port }: Address): string {
  return isIPv6(host) ? `[${host}]:${port}` : `${host}:${port}`;
}

export function isLoopback({ host }: Pick<Address, "host">): boolean {
  const loopback = new BlockList();
  loopback.addSubnet("127.0.0.0", 8);
  loopback.addAddress("::1", "ipv6");
  return host === "localhost" || loopback.check(host, isIPv6(host) ? "ipv6" : "ipv4");
}
