// Heartbeats, as HTTP/2 pings. A peer that has frozen, or whose machine has vanished, closes no socket.

import type { Http2Session } from "node:http2";

/** Intervals are counted rather than timed, so that a process which has itself been paused drops no peer on waking. */
const PINGS_IN_LEASE = 5;

/** Destroys `session` once a ping has had no answer for a lease, which is within 1.2 leases of the last answer. */
export function keepAlive(session: Http2Session, leaseSeconds: number): void {
  let unanswered = 0;
  function answered(error: Error | null): void {
    if (!error) unanswered = 0;
  }
  function tick(): void {
    if (session.destroyed) return;
    if (unanswered === PINGS_IN_LEASE) return session.destroy(new Error(`no answer for ${leaseSeconds} s`));
    // A session that is still connecting cancels its pings at once.
    if (unanswered++ === 0 && !session.connecting) session.ping(answered);
  }
  const timer = setInterval(tick, (1000 * leaseSeconds) / PINGS_IN_LEASE).unref();
  session.once("connect", () => (unanswered = 0));
  session.once("close", () => clearInterval(timer));
}
