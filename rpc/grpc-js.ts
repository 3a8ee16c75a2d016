// Channels on grpc-js, which serves the calls that carry no tensors.

import { createRequire } from "node:module";
import type * as Grpc from "@grpc/grpc-js";
import { type Address, formatAddress } from "./address.js";
import { MAX_STREAMS } from "./http2/connection.js";
import { WINDOW_BYTES } from "./http2/stream.js";
import { callMetadata } from "./metadata.js";
import { MAX_MESSAGE_BYTES } from "./raw-call.js";
import { tlsOptions } from "./tls.js";

/** grpc-js is loaded on first use: that takes a tenth of a second, and most trainers never need it. */
export const grpc = (): typeof Grpc => createRequire(import.meta.url)("@grpc/grpc-js");

export const DEFAULT_LEASE_SECONDS = 10;

/** Heartbeats find a peer that has frozen or vanished within 1.2 leases. */
export const channelOptions = (leaseSeconds = DEFAULT_LEASE_SECONDS): Grpc.ChannelOptions => ({
  "grpc.keepalive_time_ms": 200 * leaseSeconds,
  "grpc.keepalive_timeout_ms": 1000 * leaseSeconds,
  "grpc.initial_reconnect_backoff_ms": 50,
  "grpc.max_reconnect_backoff_ms": 1000,
  "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
  "grpc.max_concurrent_streams": MAX_STREAMS,
  "grpc-node.flow_control_window": WINDOW_BYTES,
  "grpc.enable_http_proxy": 0,
  "grpc.enable_retries": 0,
  "grpc.enable_channelz": 0,
});

export function connect(address: Address, service: Grpc.ServiceDefinition): Grpc.Client {
  const { credentials, InterceptingCall, makeClientConstructor } = grpc();
  const tls = address.credentials?.tls && tlsOptions(address);
  const security = tls ? credentials.createFromSecureContext(tls.secureContext, tls) : credentials.createInsecure();
  const addMetadata: Grpc.Interceptor = (options, nextCall) =>
    new InterceptingCall(nextCall(options), {
      start(metadata, listener, next) {
        for (const [key, value] of Object.entries(callMetadata(address))) metadata.set(key, value);
        next(metadata, listener);
      },
    });
  return new (makeClientConstructor(service, ""))(formatAddress(address), security, {
    ...channelOptions(),
    ...(tls && { "grpc.ssl_target_name_override": tls.servername }),
    interceptors: [addMetadata],
  });
}
