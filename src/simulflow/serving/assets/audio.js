// The microphone and audio files, as chunks of 16-bit samples.
import {MAX_BACKLOG_SECONDS, SAMPLE_RATE} from "./speech-client.js";

const MAX_FILE_BYTES = 100e6, INVERSION_CORRELATION = -0.5;

// Returns the function that stops the recording. `onEnd` is also called if the microphone is unplugged.
export async function recordMicrophone(onSamples, onEnd) {
  if (!navigator.mediaDevices) throw new Error("Browsers allow the microphone only on localhost or over HTTPS.");
  const stream = await navigator.mediaDevices.getUserMedia({audio: true}), context = new AudioContext();
  await context.audioWorklet.addModule("sampler.js");
  const sampler = new AudioWorkletNode(context, "sampler", {
    numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit", processorOptions: {outputRate: SAMPLE_RATE},
  });
  context.createMediaStreamSource(stream).connect(sampler);
  sampler.port.onmessage = ({data: {samples, last}}) => {
    if (samples.length) onSamples(samples);
    if (!last) return;
    for (const track of stream.getTracks()) track.stop();
    context.close();
    onEnd();
  };
  return stream.getTracks()[0].onended = () => sampler.port.postMessage("stop");
}

// Returns chunks of one second. The duration is checked first, since decoding a long file could exhaust the tab's memory.
export async function decodeAudioFile(file, backlogSeconds) {
  const formatError = new Error(`This browser cannot read ${file.name} as audio. Try “simulflow listen”.`);
  const sizeError = new Error(`Audio is limited to ${MAX_FILE_BYTES / 1e6} MB and ${MAX_BACKLOG_SECONDS / 60} minutes here. “simulflow listen” takes any length.`);
  if (file.size > MAX_FILE_BYTES) throw sizeError;
  const player = new Audio(URL.createObjectURL(file));
  await new Promise((resolve, reject) => Object.assign(player, {onloadedmetadata: resolve, onerror: () => reject(formatError)}))
    .finally(() => URL.revokeObjectURL(player.src));
  if (Number.isFinite(player.duration) && player.duration + backlogSeconds > MAX_BACKLOG_SECONDS) throw sizeError;
  const buffer = await new OfflineAudioContext(1, 1, SAMPLE_RATE).decodeAudioData(await file.arrayBuffer()).catch(() => { throw formatError; });
  if (buffer.duration + backlogSeconds > MAX_BACKLOG_SECONDS) throw sizeError;
  const channels = Array.from({length: buffer.numberOfChannels}, (_, index) => buffer.getChannelData(index)), chunks = [];
  for (let start = 0; start < buffer.length; start += SAMPLE_RATE) {
    chunks.push(mixChannels(channels.map(channel => channel.subarray(start, start + SAMPLE_RATE))));
  }
  return chunks;
}

// Averages the channels as 16-bit samples, and inverts each one that would cancel those before it.
function mixChannels(channels) {
  const sum = new Float32Array(channels[0].length);
  const computeDot = (a, b) => a.reduce((total, value, index) => total + value * b[index], 0);
  for (const channel of channels) {
    const correlation = computeDot(sum, channel) / Math.sqrt(computeDot(sum, sum) * computeDot(channel, channel));
    const polarity = correlation < INVERSION_CORRELATION ? -1 : 1;
    channel.forEach((value, index) => sum[index] += polarity * Math.max(-1, Math.min(1, value)));
  }
  return Int16Array.from(sum, value => 32767 * value / channels.length);
}
