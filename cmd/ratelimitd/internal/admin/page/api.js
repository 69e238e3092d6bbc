// A header holds bytes, so a token goes as UTF-8. Otherwise fetch would refuse one with, say, an en dash.
const asBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text)).replace(/[\0\r\n]/g, " ");

// call returns the admin API's answer, or throws an error with a message for the operator and a status.
export async function call(method, path, body) {
  let response, answer;
  try {
    response = await fetch(path, {
      method,
      body: body && JSON.stringify(body),
      headers: { Authorization: `Bearer ${asBytes(sessionStorage.token ?? "")}` },
      signal: AbortSignal.timeout(10_000),
    });
    answer = await response.json();
  } catch {
    throw new Error("This replica is not answering");
  }
  if (!response.ok) throw Object.assign(new Error(answer.message), { status: response.status });
  return answer;
}

// targetOf names a key under a limit, even if the key is not text.
export const targetOf = (limit, { key, key_base64 }) => (key_base64 ? { limit, key_base64 } : { limit, key });
