// Validates a user's credentials. TLS authenticates a listener, and a token authenticates a caller.

import { createPrivateKey, X509Certificate } from "node:crypto";
import { createSecureContext } from "node:tls";
import { type Address, type Credentials, formatAddress, isLoopback } from "./address.js";
import { PreconditionError } from "./status.js";

const MIN_TOKEN_LENGTH = 16;
const MAX_TOKEN_LENGTH = 4096;

type Tls = NonNullable<Credentials["tls"]>;

/** What the user calls each setting, in errors. */
export type SettingNames = Readonly<Record<keyof Tls | "token" | "insecure", string>>;

/** Returns the credentials trimmed, or throws a `PreconditionError` that quotes no secret. */
export function validateCredentials({ tls, token }: Credentials, names: SettingNames): Credentials | undefined {
  if (token === undefined) return tls && { tls: validateTls(tls, names) };
  return { tls: tls && validateTls(tls, names), token: validateToken(token, names.token) };
}

function validateToken(given: string, name: string): string {
  const token = given.trim();
  if (!/^[!-~]*$/.test(token))
    throw new PreconditionError(
      `${name}: expected a token of ASCII letters, digits and punctuation, on one line with no spaces`,
    );
  if (token.length >= MIN_TOKEN_LENGTH && token.length <= MAX_TOKEN_LENGTH) return token;
  throw new PreconditionError(
    `${name}: expected a token of ${MIN_TOKEN_LENGTH} to ${MAX_TOKEN_LENGTH} characters, found ${token.length}`,
  );
}

function validateTls(given: Tls, names: SettingNames): Tls {
  const [cert, key, ca] = [given.cert, given.key, given.ca].map((text) => text?.trim());
  const read = <T>(setting: keyof Tls, expected: string, parse: () => T): T => {
    try {
      return parse();
    } catch (error) {
      throw new PreconditionError(`${names[setting]}: expected ${expected} (${(error as Error).message})`);
    }
  };
  if (given.name !== undefined && !/^[\w.:-]{1,253}$/.test(given.name))
    throw new PreconditionError(`${names.name}: expected a host's name or an IP address, found "${given.name}"`);
  if (ca !== undefined) read("ca", "certificates in PEM form", () => new X509Certificate(ca));
  if (cert !== undefined) {
    const certificate = read("cert", "a certificate in PEM form", () => new X509Certificate(cert));
    if (Date.parse(certificate.validTo) < Date.now())
      throw new PreconditionError(`${names.cert}: the certificate expired on ${certificate.validTo}`);
    if (key !== undefined) {
      const parsed = read("key", "a private key in PEM form, with no passphrase", () => createPrivateKey(key));
      if (!certificate.checkPrivateKey(parsed))
        throw new PreconditionError(`${names.key} is not the key of ${names.cert}`);
      read("cert", "a certificate that TLS can use", () => createSecureContext({ cert, key }));
    }
  } else if (key !== undefined) throw new PreconditionError(`${names.key} needs ${names.cert}`);
  return { cert, key, ca, name: given.name };
}

/** Throws a `PreconditionError` unless this process may `use` the address with its credentials. */
export function assertProtected(
  address: Address,
  use: "listen" | "call",
  insecure: boolean | undefined,
  names: SettingNames,
): void {
  const { tls, token } = address.credentials ?? {};
  if (use === "listen" && tls && !tls.key)
    throw new PreconditionError(`this process listens, so TLS needs both ${names.cert} and ${names.key}`);
  if (insecure || isLoopback(address) || (tls && token)) return;
  const exposed = `${formatAddress(address)} is not a loopback address`;
  if (token) {
    const remedy = use === "listen" ? `${names.cert} and ${names.key}` : names.ca;
    throw new PreconditionError(
      `${exposed}, and the token would travel in clear; give ${names.insecure} to allow that, or ${remedy}`,
    );
  }
  if (use === "call") return;
  const missing = tls ? names.token : `${names.cert}, ${names.key} and ${names.token}`;
  throw new PreconditionError(
    `${exposed}. Anyone who can reach it could read and change the data; give ${names.insecure} to allow that, or protect it with ${missing}`,
  );
}
