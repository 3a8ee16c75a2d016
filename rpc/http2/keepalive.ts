// Heartbeats, as HTTP/2 pings. A peer that has frozen, or whose machine has vanished, closes no socket.

import type { Http2Connection } from "./connection.js";

/** Intervals are counted rather than timed, so that a process which has itself been paused drops no peer on waking. */
const PINGS_IN_LEASE = 5;

/** Destroys `connection` once a ping has had no answer for a lease, which is within 1.2 leases of the last answer. */
export function keepAlive(connection: Http2Connection, leaseSeconds: number): void {
  let unanswered = 0;
  function tick(): void {
    if (unanswered === PINGS_IN_LEASE) return connection.destroy(new Error(`no answer for ${leaseSeconds} s`));
    if (unanswered++ === 0) connection.ping();
  }
  const timer = setInterval(tick, (1000 * leaseSeconds) / PINGS_IN_LEASE).unref();
  connection.onPong = () => (unanswered = 0);
  void connection.closed.promise.then(() => clearInterval(timer));
}
