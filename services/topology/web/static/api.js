// Calls to the service, as JSON over HTTP.

/** @import {Reply} from "./types.js" */

const tokenKey = "isoline-token";
const callTimeout = 30_000;

/** A call that failed. Its code is gRPC's, in lower case. */
export class CallError extends Error {
  /** @param {string} code @param {string} message */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** @param {string} token */
export const setToken = (token) => sessionStorage.setItem(tokenKey, token);

export const hasToken = () => sessionStorage.getItem(tokenKey) !== null;

/** @param {unknown} error */
export const asCallError = (error) => (error instanceof CallError ? error : new CallError("unknown", String(error)));

/** @param {string} method @param {object} request @param {AbortSignal} signal */
async function post(method, request, signal) {
  const headers = new Headers({ "Content-Type": "application/json" });
  if (hasToken()) headers.set("Authorization", `Bearer ${sessionStorage.getItem(tokenKey)}`);
  // The address is relative, so the site also works under a proxy's path.
  const response = await fetch(`isoline.v1.${method}`, { method: "POST", headers, body: JSON.stringify(request), signal });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  throw new CallError(String(body.code ?? "unavailable"), body.message ?? `The service answered ${response.status} ${response.statusText}`);
}

/**
 * Makes a unary call. It fails only with a CallError.
 * @template {keyof Reply} M
 * @param {M} method @param {object} request @param {AbortSignal} [cancel]
 * @returns {Promise<Reply[M]>}
 */
export async function call(method, request, cancel) {
  const timeout = AbortSignal.timeout(callTimeout);
  try {
    return await (await post(method, request, cancel ? AbortSignal.any([timeout, cancel]) : timeout)).json();
  } catch (error) {
    if (error instanceof CallError) throw error;
    throw new CallError("unavailable", timeout.aborted ? `No answer came within ${callTimeout / 1000} s` : "The service cannot be reached");
  }
}

/**
 * Calls changed once the log is being followed, and again whenever it grows. It returns
 * when the stream ends, for whatever reason.
 * @param {() => void} changed @param {AbortSignal} signal
 */
export async function watch(changed, signal) {
  try {
    const reader = (await post("TopologyService/Watch", {}, signal)).body?.getReader();
    do changed();
    while (reader && !(await reader.read()).done);
  } catch {
    // The unary calls report what is wrong.
  }
}
