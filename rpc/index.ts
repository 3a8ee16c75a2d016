export { addInto } from "./adder.js";
export { type Address, blameAddress, type Credentials, formatAddress, isLoopback, parseAddress } from "./address.js";
export { fromBf16, roundToBf16, toBf16, toBf16WithFeedback } from "./bf16.js";
export { complete, type Handler, type Handlers, type Method, open, replying, requestOf, Stream } from "./calls.js";
export { type Carrier, Http2Carrier } from "./carrier.js";
export { connect, DEFAULT_LEASE_SECONDS, listen, type Listener, whenReady } from "./channel.js";
export { checkedCredentials, expectProtected, type SettingNames } from "./credentials.js";
export { type Exchange, MAX_MESSAGE_BYTES } from "./exchange.js";
export { PIECE_SIZE, toBytes, toFloats, toWords } from "./floats.js";
export { type GateOptions, OPENING_SECONDS } from "./gate.js";
export { health, reflection } from "./standard.js";
export {
  errorFrom,
  isPreconditionError,
  isUnauthenticated,
  PeerLostError,
  PreconditionError,
  statusOf,
} from "./status.js";
export { MAX_THREADS, ThreadCarrier, threadsFor } from "./thread-carrier.js";
