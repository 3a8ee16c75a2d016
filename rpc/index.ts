export { type Address, formatAddress, isLoopback, parseAddress } from "./address.js";
export { errorFrom, Refusal, replying, replyTo, send, statusOf, streaming } from "./calls.js";
export { connect, listen, type Listener } from "./channel.js";
export { PIECE_SIZE, toBytes, toFloats, toWords } from "./floats.js";
