// Frames: a 4-byte big-endian length, then one MessagePack map.

import { Decoder, encode } from "@msgpack/msgpack";
import { EyrieError } from "./errors.js";
import { LIMITS } from "./protocol.js";

const HEADER_BYTES = 4;
const LOWEST_TEXT_BYTE = 0x09; // A tab.
const PROTO = "__proto__";
const utf8 = new TextDecoder("utf-8", { ignoreBOM: true });

// The decoder refuses this key, and an agent can put it in a tool's input. Unless it is renamed, that one
// event makes its session unreadable for good.
const decoder = new Decoder({
  keyDecoder: {
    canBeCached: (length) => length === PROTO.length,
    decode(bytes, offset, length) {
      const key = utf8.decode(bytes.subarray(offset, offset + length));
      return key === PROTO ? `[${PROTO}]` : key;
    },
  },
});

export function encodeFrame(request: object): Uint8Array {
  let body: Uint8Array;
  try {
    // The daemon judges depth. This bound only stops a cycle.
    body = encode(request, { ignoreUndefined: true, maxDepth: 2 * LIMITS.nesting });
  } catch (error) {
    throw new EyrieError("validation.failed", `The parameters cannot be sent: ${error}`);
  }
  // The daemon would answer this by closing the connection, which ends a sidecar and all of its runs.
  if (body.length > LIMITS.frameBytes) {
    throw new EyrieError("frame.tooLarge", `The request is over the limit of ${LIMITS.frameBytes} bytes.`);
  }
  const frame = joined([new Uint8Array(HEADER_BYTES), body]);
  new DataView(frame.buffer).setUint32(0, body.length);
  return frame;
}

/** Each frame of a stream, decoded, with its size. A frame that the stream's end cuts short is dropped. */
export async function* decodeFrames(stream: AsyncIterable<Uint8Array>): AsyncGenerator<[unknown, number]> {
  let chunks: Uint8Array[] = [];
  let missing = 0; // Chunks are joined only when they complete a frame, so a large one is copied once.
  for await (const chunk of stream) {
    const [firstByte] = chunk;
    if (firstByte === undefined) continue;
    // A login banner would read as a length far beyond any reply's, and be waited for.
    if (chunks.length === 0 && firstByte >= LOWEST_TEXT_BYTE) {
      throw new Error(`it begins with ${JSON.stringify(utf8.decode(chunk.subarray(0, 200)))}`);
    }
    chunks.push(chunk);
    missing -= chunk.length;
    if (missing > 0) continue;

    let rest = joined(chunks);
    for (let end = frameEnd(rest); end <= rest.length; end = frameEnd(rest)) {
      yield [decoder.decode(rest.subarray(HEADER_BYTES, end)), end];
      rest = rest.subarray(end);
    }
    chunks = [rest];
    missing = frameEnd(rest) - rest.length;
  }
}

function frameEnd(bytes: Uint8Array): number {
  if (bytes.length < HEADER_BYTES) return HEADER_BYTES;
  return HEADER_BYTES + new DataView(bytes.buffer, bytes.byteOffset).getUint32(0);
}

function joined(chunks: Uint8Array[]): Uint8Array {
  const whole = new Uint8Array(chunks.reduce((total, chunk) => total + chunk.length, 0));
  let offset = 0;
  for (const chunk of chunks) {
    whole.set(chunk, offset);
    offset += chunk.length;
  }
  return whole;
}
