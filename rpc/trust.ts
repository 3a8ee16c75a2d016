// The caller's side of TLS: whom it trusts, and why a handshake has failed.

import { once } from "node:events";
import { isIP } from "node:net";
import { checkServerIdentity, connect, createSecureContext } from "node:tls";
import type { PeerCertificate, SecureContext, TLSSocket } from "node:tls";
import type { Address } from "./address.js";
import { Code, type Status } from "./status.js";

const PROBE_MS = 10_000;

interface Trust {
  readonly secureContext: SecureContext;
  readonly servername: string;
  readonly checkServerIdentity: (host: string, certificate: PeerCertificate) => Error | undefined;
}

export function trustFor({ host, credentials }: Address): Trust {
  const { cert, ca = cert, name = host } = credentials!.tls!;
  return {
    // A certificate that is named is trusted as it stands, even if another has signed it.
    secureContext: createSecureContext({ ca, allowPartialTrustChain: ca !== undefined }),
    // grpc-js always announces a name, and TLS forbids an IP address there. It is not the name that is verified.
    servername: isIP(name) ? "scull.invalid" : name,
    checkServerIdentity: (_, certificate) => checkServerIdentity(name, certificate),
  };
}

export const connectTls = (address: Address): TLSSocket =>
  connect({ host: address.host, port: address.port, ALPNProtocols: ["h2"], ...trustFor(address) });

/** The status for a socket's error, if it is one that only other settings can mend. */
export function distrustIn({ code = "", message }: NodeJS.ErrnoException): Status | undefined {
  const status = (details: string): Status => ({ code: Code.UNAUTHENTICATED, details });
  if (/^ERR_SSL_(WRONG_VERSION_NUMBER|PACKET_LENGTH_TOO_LONG)$/.test(code)) return status("it does not use TLS");
  if (code === "ERR_TLS_CERT_ALTNAME_INVALID")
    return status(`its certificate is for another name than the one to verify (${message.trim()})`);
  if (/CERT|^UNABLE_TO_|^INVALID_(CA|PURPOSE)$/.test(code))
    return status(`its certificate is not trusted (${message})`);
  return undefined;
}

/** Makes a handshake and no call. An address at which nobody answers gives nothing. */
export async function probe(address: Address): Promise<Status | undefined> {
  const socket = connectTls(address).unref();
  try {
    await once(socket, "secureConnect", { signal: AbortSignal.timeout(PROBE_MS) });
    return undefined;
  } catch (error) {
    return distrustIn(error as Error);
  } finally {
    socket.destroy();
  }
}
