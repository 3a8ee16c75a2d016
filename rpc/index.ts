export { type Address, type Credentials, formatAddress, isLoopback, listenFailed, parseAddress } from "./address.js";
export {
  type Handler,
  type Handlers,
  type Method,
  openStream,
  readRequest,
  type Receiver,
  type Replies,
  runCall,
  Stream,
  unary,
  unaryCall,
} from "./calls.js";
export { assertProtected, type SettingNames, validateCredentials } from "./credentials.js";
export { PIECE_SIZE, toFloats, toWords } from "./floats.js";
export { connect, DEFAULT_LEASE_SECONDS } from "./grpc-js.js";
export { HANDSHAKE_SECONDS, type Listener, type ListenerOptions } from "./listener.js";
export { checkCall, unknownMethod } from "./metadata.js";
export { MAX_MESSAGE_BYTES, type Offload, type RawCall } from "./raw-call.js";
export { checkingInterceptor, listen } from "./server.js";
export { health, reflection } from "./standard-services.js";
export { Code, errorFrom, PeerLostError, PreconditionError, type Status, statusOf } from "./status.js";
export { MAX_THREADS, wireThreadsFor, ThreadTransport } from "./thread-transport.js";
export { Http2Transport, type Transport } from "./transport.js";
export { packageVersion } from "./version.js";
