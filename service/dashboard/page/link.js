// The connection to the server: frames as frames.py describes them, read until they stop and then asked for again.

const SILENCE_MS = 3500; // the server speaks every second
const GIVE_UP_MS = 20000;

export function ask(path, signal) {
  const token = sessionStorage.getItem("token");
  return fetch(path, { signal, headers: token ? { Authorization: `Bearer ${token}` } : {} });
}

async function unpack(packed) {
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const buffer = await new Response(stream).arrayBuffer();
  const length = new DataView(buffer).getUint32(0, true);
  const frame = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 4, length)));
  const isDelta = frame.kind === "delta";
  let start = 4 + length;
  const count = (buffer.byteLength - start) / (isDelta ? 9 : 5);
  if (isDelta) {
    frame.changed = new Int32Array(buffer, start, count);
    start += 4 * count;
  }
  frame.owners = new Int32Array(buffer, start, count);
  frame.nodeStates = new Uint8Array(buffer, start + 4 * count, count);
  return frame;
}

async function* framesOf(response) {
  const reader = response.body.getReader();
  let held = new Uint8Array(0);
  for (let chunk; (chunk = (await reader.read()).value); ) {
    const joined = new Uint8Array(held.length + chunk.length);
    joined.set(held);
    joined.set(chunk, held.length);
    held = joined;
    while (held.length >= 4) {
      const end = 4 + new DataView(held.buffer, held.byteOffset).getUint32(0, true);
      if (held.length < end) break;
      yield await unpack(held.subarray(4, end));
      held = held.subarray(end);
    }
  }
}

// `onTrouble` gets the cause, and the HTTP status if there was one.
export async function follow(onFrame, onTrouble) {
  for (;;) {
    const attempt = new AbortController();
    let timers = [];
    const expectMore = (isFirst) => {
      timers.forEach(clearTimeout);
      timers = [setTimeout(() => attempt.abort(), GIVE_UP_MS * (isFirst ? 3 : 1))];
      if (!isFirst) timers.push(setTimeout(() => onTrouble("the server is silent"), SILENCE_MS));
    };
    let status = 0;
    try {
      expectMore(true);
      const response = await ask("frames", attempt.signal);
      status = response.status;
      if (response.ok) {
        for await (const frame of framesOf(response)) {
          expectMore(false);
          onFrame(frame);
        }
      }
      onTrouble(response.ok ? "the connection has ended" : (await response.text()).trim(), status);
    } catch (error) {
      console.warn(error);
      onTrouble("no server answers");
    }
    timers.forEach(clearTimeout);
    attempt.abort();
    await new Promise((wake) => setTimeout(wake, 1000));
  }
}
