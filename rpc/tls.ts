// The caller's side of TLS: whom it trusts, and why a handshake has failed.

import { isIP } from "node:net";
import { checkServerIdentity, connect, type ConnectionOptions, createSecureContext, type TLSSocket } from "node:tls";
import type { Address } from "./address.js";
import { Code, StatusError } from "./status.js";

type TlsOptions = Required<Pick<ConnectionOptions, "secureContext" | "servername" | "checkServerIdentity">>;

export function tlsOptions({ host, credentials }: Address): TlsOptions {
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
  connect({ host: address.host, port: address.port, ALPNProtocols: ["h2"], ...tlsOptions(address) });

/** Returns UNAUTHENTICATED for a socket's error that comes from the TLS settings, which no retry would fix. */
export function tlsFailure({ code = "", message }: NodeJS.ErrnoException): StatusError | undefined {
  const failure = (details: string): StatusError => new StatusError(Code.UNAUTHENTICATED, details);
  if (/^ERR_SSL_(WRONG_VERSION_NUMBER|PACKET_LENGTH_TOO_LONG)$/.test(code)) return failure("it does not use TLS");
  if (code === "ERR_TLS_CERT_ALTNAME_INVALID")
    return failure(`its certificate is for another name than the one to verify (${message.trim()})`);
  if (/CERT|^UNABLE_TO_|^INVALID_(CA|PURPOSE)$/.test(code))
    return failure(`its certificate is not trusted (${message})`);
  return undefined;
}
