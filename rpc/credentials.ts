// What protects a job's connections: TLS, by which a caller knows a listener, and a token, by which a listener knows a
// caller. These are the checks on them that need no network.

import { createHash, createPrivateKey, timingSafeEqual, X509Certificate } from "node:crypto";
import { createSecureContext } from "node:tls";
import { type Address, type Credentials, formatAddress, isLoopback } from "./address.js";
import { Code, PreconditionError, type Status } from "./status.js";

const MIN_TOKEN_LENGTH = 16;
const MAX_TOKEN_LENGTH = 4096;

type Tls = NonNullable<Credentials["tls"]>;

/** What the user calls each setting, in errors. */
export type SettingNames = Readonly<Record<keyof Tls | "token" | "insecure", string>>;

/** Returns them without the space around each, or throws a `PreconditionError` that quotes no secret. */
export function checkedCredentials({ tls, token }: Credentials, names: SettingNames): Credentials | undefined {
  if (!tls && token === undefined) return undefined;
  return { tls: tls && checkedTls(tls, names), token: token === undefined ? token : checkedToken(token, names.token) };
}

function checkedToken(given: string, name: string): string {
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

function checkedTls(given: Tls, names: SettingNames): Tls {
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
export function expectProtected(
  address: Address,
  use: "listen" | "call",
  insecure: boolean | undefined,
  names: SettingNames,
): void {
  const { tls, token } = address.credentials ?? {};
  if (use === "listen" && tls && !tls.key)
    throw new PreconditionError(`this process listens, so TLS needs both ${names.cert} and ${names.key}`);
  if (insecure || isLoopback(address) || (tls && token)) return;
  const place = `${formatAddress(address)} is not a loopback address`;
  if (token) {
    const remedy = use === "listen" ? `${names.cert} and ${names.key}` : names.ca;
    throw new PreconditionError(
      `${place}, and the token would travel in clear; give ${names.insecure} to allow that, or ${remedy}`,
    );
  }
  if (use === "call") return;
  const lacking = tls ? names.token : `${names.cert}, ${names.key} and ${names.token}`;
  throw new PreconditionError(
    `${place}. Anyone who can reach it could read and change the data; give ${names.insecure} to allow that, or protect it with ${lacking}`,
  );
}

/** The headers with which a call presents its token. */
export const authorizationFor = ({ credentials }: Address): { authorization?: string } =>
  credentials?.token ? { authorization: `Bearer ${credentials.token}` } : {};

/** Given a call's `authorization` header, returns the status with which to turn it away, if any. */
export type Guard = (authorization: string | undefined) => Status | undefined;

/** Digests have one length, so the time of a comparison tells nothing of the token, not even its size. */
const digestOf = (text: string): Buffer => createHash("sha256").update(text).digest();

export function guardFor({ tls, token }: Credentials = {}, isEncrypted: boolean): Guard {
  const refusal = (details: string): Status => ({ code: Code.UNAUTHENTICATED, details });
  if (tls && !isEncrypted) return () => refusal("it needs TLS, and the call came without");
  if (!token) return () => undefined;
  const expected = digestOf(token);
  return (authorization = "") => {
    const [, given] = /^Bearer +(\S+)$/i.exec(authorization) ?? [];
    if (!given) return refusal("it needs a token, and the call has none");
    return timingSafeEqual(digestOf(given), expected) ? undefined : refusal("the token is wrong");
  };
}
