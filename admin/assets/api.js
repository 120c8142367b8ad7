// location.origin omits credentials typed into the address bar, which fetch would reject.
const baseURL = `${location.origin}${location.pathname.replace(/[^/]*$/, "")}api/`;
const defaultTimeoutMillis = 20_000;

// An APIError has the members of the API's problem details. Its status is undefined if there were none.
export class APIError extends Error {
  constructor({ detail, status, field, unconfirmed }) {
    super(field ? detail.replace(`${field}: `, "") : detail);
    Object.assign(this, { status, field, unconfirmed });
  }
}

async function sendRequest(path, options) {
  const response = await fetch(baseURL + path, { signal: AbortSignal.timeout(defaultTimeoutMillis), ...options });
  if (response.ok) return response;
  const problem = await response.json().catch(() => null);
  throw new APIError(problem?.detail ? problem : { detail: `unexpected response with status ${response.status}` });
}

const encodePost = (body, accept) => ({ method: "POST", headers: { "Content-Type": "application/json", Accept: accept }, body: JSON.stringify(body) });

export const getJSON = async (endpoint, query = {}) => (await sendRequest(`${endpoint}?${new URLSearchParams(query)}`)).json();
export const postJSON = async (endpoint, body, options) => (await sendRequest(endpoint, { ...encodePost(body, "application/json"), ...options })).json();

// streamJSON yields each line of a newline-delimited JSON response.
export async function* streamJSON(endpoint, body, signal) {
  const response = await sendRequest(endpoint, { ...encodePost(body, "application/x-ndjson"), signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let partialLine = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (partialLine + chunk.value).split("\n");
    partialLine = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}
