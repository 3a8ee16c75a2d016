// A client of etcd whose calls have deadlines, and which soon finds an etcd that has come back.

import { Etcd3 } from "etcd3";

const CALL_MS = 5000;

export const clientOf = (url: string): Etcd3 =>
  new Etcd3({
    hosts: new URL(url).origin,
    defaultCallOptions: ({ isStream }) => (isStream ? {} : { deadline: Date.now() + CALL_MS }),
    grpcOptions: { "grpc.max_reconnect_backoff_ms": 1000, "grpc.enable_http_proxy": 0 },
  });
