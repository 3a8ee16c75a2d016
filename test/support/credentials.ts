// Two self-signed certificates that last a hundred years, and a token. They protect nothing. Both are for the name
// "scull", and `other` also for 127.0.0.1.
import { readFileSync } from "node:fs";
import { join } from "node:path";

const read = (name: string) => readFileSync(join(import.meta.dirname, "../fixtures/tls", name), "utf8");

export const [job, other] = ["job", "other"].map((name) => ({ cert: read(`${name}.crt`), key: read(`${name}.key`) }));
export const token = "the-token-of-these-tests";
export const credentials = { tls: { ...job, name: "scull" }, token };

/** As an editor on Windows saves it. */
const windows = (text: string) => `\uFEFF${text.replaceAll(/\r?\n/g, "\r\n")}`;

export const credentialFiles = {
  "job.crt": job.cert,
  "job.key": job.key,
  "other.crt": other.cert,
  "other.key": other.key,
  token,
  "wrong-token": `${token}x`,
  "windows.crt": windows(job.cert),
  "windows.key": windows(job.key),
  "windows-token": windows(`${token}\n`),
};

export const SECURE = "--tls-cert job.crt --tls-key job.key --tls-name scull --token-file token";

/** `SECURE`, with another value for one flag. */
export const secureBut = (flag: string, value: string): string =>
  `${SECURE.replace(new RegExp(`${flag} \\S+ ?`), "")} ${flag} ${value}`;
