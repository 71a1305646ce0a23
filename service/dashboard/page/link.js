// The connection to the server: frames as frames.py describes them, on a WebSocket as web.py does; and questions.

const SILENCE_MS = 3500; // the server speaks every second
const GIVE_UP_MS = 20000;
const RETRY_MS = 1000;
const RETRY_IF_DENIED_MS = 60000; // each refusal is a line in the server's log

export const token = () => sessionStorage.getItem("token") ?? "";
export const isDenial = (status) => status === 401 || status === 403;

// Undefined if there is no answer.
export async function ask(path, query) {
  try {
    const response = await fetch(`${path}?${new URLSearchParams(query)}`, {
      headers: token() ? { Authorization: `Bearer ${token()}` } : {},
      signal: AbortSignal.timeout(GIVE_UP_MS),
    });
    return response.ok ? await response.json() : undefined;
  } catch (error) {
    console.warn(error);
  }
}

async function unpack(packed) {
  const buffer = await new Response(packed.stream().pipeThrough(new DecompressionStream("deflate"))).arrayBuffer();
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

// Resolves when it ends, to the cause, and the HTTP status if the server gave one.
function connect(onFrame, onSilence) {
  return new Promise((resolve) => {
    const socket = new WebSocket(new URL("frames", location.href.replace(/^http/, "ws")));
    let timers = [], inOrder = Promise.resolve(), isOpen = false;
    const end = (ending) => {
      timers.forEach(clearTimeout);
      socket.onmessage = socket.onclose = null;
      socket.close();
      inOrder.then(() => resolve(ending));
    };
    const expectMore = (isFirst) => {
      timers.forEach(clearTimeout);
      timers = [setTimeout(() => end({ cause: "the server is silent" }), GIVE_UP_MS * (isFirst ? 3 : 1))];
      if (!isFirst) timers.push(setTimeout(onSilence, SILENCE_MS));
    };
    socket.onopen = () => {
      isOpen = true;
      socket.send(token());
    };
    socket.onclose = () => end({ cause: isOpen ? "the connection has ended" : "no server answers" });
    socket.onmessage = ({ data }) => {
      if (typeof data === "string") return end(JSON.parse(data));
      expectMore(false);
      inOrder = inOrder.then(() => unpack(data)).then(onFrame).catch((error) => {
        reportError(error);
        end({ cause: "a frame could not be shown" });
      });
    };
    expectMore(true);
  });
}

let retryNow = () => {};

export function signIn(text) {
  sessionStorage.setItem("token", text.trim().replace(/^bearer\s+/i, "").replace(/[^!-~]/g, "?"));
  retryNow();
}

// For ever. `onTrouble` gets the cause, and the HTTP status if there was one.
export async function follow(onFrame, onTrouble) {
  for (;;) {
    const used = token(), { cause, status } = await connect(onFrame, () => onTrouble("the server is silent"));
    if (used !== token()) continue;
    onTrouble(cause, status);
    await new Promise((wake) => setTimeout((retryNow = wake), isDenial(status) ? RETRY_IF_DENIED_MS : RETRY_MS));
  }
}
