// Sends the talk's audio to the server, and keeps each chunk until a finished line covers it.
import {Connection} from "./connection.js";

export const SAMPLE_RATE = 16000, MAX_BACKLOG_SECONDS = 3600;
const MAX_UNANSWERED_SECONDS = 12;  // The server may merge ten seconds into one update.
const WORD_TAIL_SECONDS = 0.15;  // A word's audio lasts this long after its `end`.
const ONSET_DELAY_SECONDS = 0.5;  // The server detects the start of speech up to this late.
const joinText = passages => passages.map(passage => passage.text).join("");
const getEndSeconds = chunk => chunk.start + chunk.samples.length / SAMPLE_RATE;

export class SpeechClient {
  connection = null;  // Open only while there is audio, since a server allows few talks.

  constructor(talk, page) {
    Object.assign(this, {talk, page, onChange: page.onChange});
    this.resetStream();
    this.endRecording();  // A reload has interrupted any recording.
  }

  // The audio that has no captions yet.
  get backlogSeconds() {
    const newest = this.talk.audio.findLast(chunk => chunk.samples), oldest = this.talk.audio.find(chunk => chunk.samples);
    return newest ? getEndSeconds(newest) - Math.max(oldest.start, this.talk.metadata.heard, this.answeredSeconds) : 0;
  }

  get openLine() { return {source: joinText(this.words).trimStart(), tentativeSource: this.tentativeSource, translation: this.translation}; }

  appendChunks(chunks) {
    const {metadata} = this.talk;
    this.talk.runTransaction(({pushRecord}) => {
      for (const samples of chunks) {
        pushRecord("audio", {start: metadata.time, samples});
        metadata.time += samples.length / SAMPLE_RATE;
      }
    });
    this.sendPendingAudio();
  }

  endRecording() {
    if (this.talk.audio.at(-1)?.samples) this.talk.runTransaction(({pushRecord}) => pushRecord("audio", {last: true}));
    this.sendPendingAudio();
  }

  // `originSeconds` is the talk's time at the first sample that the server has received.
  resetStream() {
    Object.assign(this, {sentCount: 0, originSeconds: null, answeredSeconds: 0, isEnding: false, words: [], tentativeSource: "", translation: ""});
  }

  sendPendingAudio() {
    const {audio, metadata} = this.talk;
    if (!audio.length) {
      this.connection?.close();
      this.connection = null;
      return;
    }
    this.connection ??= new Connection("listen", this);
    while (this.connection.isOpen && !this.isEnding && this.sentCount < audio.length) {
      const {start, samples, last} = audio[this.sentCount], isFirstChunk = this.originSeconds === null && !last;
      const skippedSamples = isFirstChunk ? Math.max(0, Math.round((metadata.heard - start) * SAMPLE_RATE)) : 0;
      if (isFirstChunk) this.answeredSeconds = this.originSeconds = start + skippedSamples / SAMPLE_RATE;
      if (start > this.answeredSeconds + MAX_UNANSWERED_SECONDS) return this.connection.expectMessage();
      this.connection.sendMessage(last ? {last} : samples.subarray(skippedSamples));
      this.sentCount++;
      if ((this.isEnding = Boolean(last))) this.connection.expectMessage();
    }
  }

  onOpen() {
    this.resetStream();
    this.sendPendingAudio();
  }

  onMessage({error, heard, pause, last, transcript, translation}) {
    if (error) return this.page.showNotice(error);
    const {talk, originSeconds} = this, {metadata} = talk;
    this.words.push(...transcript.committed);
    Object.assign(this, {answeredSeconds: originSeconds + heard, tentativeSource: transcript.tentative, translation: translation.tentative.trim()});
    talk.runTransaction(({pushRecord, shiftRecord}) => {
      const finishLine = ({text, start, end}) => {
        const source = joinText(this.words.splice(0, this.words.findLastIndex(word => word.end <= end) + 1)).trim();
        pushRecord("lines", {source, translation: text.trim(), start: originSeconds + start, end: originSeconds + end});
        metadata.heard = originSeconds + Math.min(heard, end + WORD_TAIL_SECONDS);
      };
      translation.committed.forEach(finishLine);
      if ((pause || last) && this.words.length) finishLine({text: "", start: this.words[0].start, end: heard});
      if (pause) metadata.heard = Math.max(metadata.heard, originSeconds + heard - ONSET_DELAY_SECONDS);
      const isCovered = chunk => last || (chunk.samples && getEndSeconds(chunk) <= metadata.heard);
      for (; this.sentCount && isCovered(talk.audio[0]); this.sentCount--) shiftRecord("audio");
    });
    if (last) this.resetStream();
    else if (this.isEnding) this.connection.expectMessage();
    this.sendPendingAudio();
  }
}
