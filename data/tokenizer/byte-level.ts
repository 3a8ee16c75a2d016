// GPT-2's alphabet, which has a printable character for each byte.

const isPrintable = (byte: number): boolean => (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte !== 0xad);

const ALL_BYTES = Array.from({ length: 256 }, (_, byte) => byte);
const UNPRINTABLE = ALL_BYTES.filter((byte) => !isPrintable(byte));
const CHARACTERS = ALL_BYTES.map((byte) =>
  String.fromCharCode(isPrintable(byte) ? byte : 256 + UNPRINTABLE.indexOf(byte)),
);
const BYTES = new Map(CHARACTERS.map((character, byte) => [character, byte]));

export function toByteLevel(text: string): string {
  let spelled = "";
  for (const byte of Buffer.from(text)) spelled += CHARACTERS[byte];
  return spelled;
}

/** An added token may have other characters, and is then its own UTF-8. */
export function fromByteLevel(token: string): Uint8Array {
  const bytes = Array.from(token, (character) => BYTES.get(character) ?? -1);
  return bytes.includes(-1) ? Buffer.from(token) : Uint8Array.from(bytes);
}
