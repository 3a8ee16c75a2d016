// HOST:PORT addresses.

import { BlockList, isIPv6 } from "node:net";

/** Plain data, so that it can cross to a worker thread. */
export interface Credentials {
  /** With this, connections use TLS. */
  readonly tls?: {
    /** The certificate of a process that listens, as PEM text. */
    readonly cert?: string;
    /** Its private key, as PEM text. */
    readonly key?: string;
    /** The certificates to trust, as PEM text. By default `cert`, or else the system's. */
    readonly ca?: string;
    /** The name to verify in place of each host's. */
    readonly name?: string;
  };
  /** What every call must present: 16 characters or more. */
  readonly token?: string;
}

export interface Address {
  readonly host: string;
  readonly port: number;
  /** The credentials are secret, so an address is shown or saved only through `formatAddress`. */
  readonly credentials?: Credentials;
}

/** Reads HOST:PORT, with an IPv6 host in brackets. */
export function parseAddress(text: string): Address | undefined {
  const match = /^(?:\[([\da-f:.]+)\]|([\w.-]+)):(\d{1,5})$/i.exec(text);
  return match && Number(match[3]) <= 65535 ? { host: match[1] ?? match[2], port: Number(match[3]) } : undefined;
}

export function formatAddress({ host, port }: Address): string {
  return host.includes(":") ? `[${host}]:${port}` : `${host}:${port}`;
}

/** A rejection handler that says where a listener could not be opened. A server has several ports, and the system's error says which. */
export function listenFailed(address: Address): (cause: Error & { port?: number }) => never {
  return (cause) => {
    throw new Error(
      `cannot listen on ${formatAddress({ ...address, port: cause.port ?? address.port })}: ${cause.message}`,
      { cause },
    );
  };
}

export function isLoopback({ host }: Pick<Address, "host">): boolean {
  const loopback = new BlockList();
  loopback.addSubnet("127.0.0.0", 8);
  loopback.addAddress("::1", "ipv6");
  return host === "localhost" || loopback.check(host, isIPv6(host) ? "ipv6" : "ipv4");
}
