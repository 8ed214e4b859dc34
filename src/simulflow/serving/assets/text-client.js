// Translates the typed lines that are waiting, and then the draft in the text box.
import {Connection} from "./connection.js";

const IDLE_TIMEOUT_MS = 900;  // After this time without typing, the last word counts as complete.
const MAX_MESSAGE_WORDS = 8;
const CHARACTERS_PER_SECOND = 15;  // The reading speed that gives pasted lines their times.
// A longer paragraph is split at a sentence end, or else at a space, or else anywhere. The page does
// this itself, because it must store its lines while the server is unreachable.
const MAX_LINE_LENGTH = 600;
const LINE_PATTERNS = [/^[^]{1,595}(?:[\p{Ll}\p{Lo}]{3}[.!?]["»”)]?\s(?=\P{Ll})|[。！？؟।])/u, /^[^]{1,599}\s/u, /^[^]{1,600}/u];

function splitParagraph(paragraph) {
  const lines = [];
  while (paragraph.length > MAX_LINE_LENGTH) {
    lines.push(LINE_PATTERNS.map(pattern => pattern.exec(paragraph)?.[0]).find(Boolean));
    paragraph = paragraph.slice(lines.at(-1).length);
  }
  return [...lines, paragraph];
}

export class TextClient {
  sentWords = [];  // The words of the open line that the server has.
  translation = "";
  translatedSource = "";  // The source that `translation` belongs to.
  resendCount = 0;  // While a line is sent again, its old translation stays until this many words are sent.
  isIdle = true;
  latencyMs = null;

  constructor(talk, page) {
    Object.assign(this, {talk, page, onChange: page.onChange, connection: new Connection("stream", this)});
  }

  // Queues the complete lines of the text box's `text`, and returns the draft that stays in it.
  submitText(text) {
    const lines = text.split("\n").flatMap(splitParagraph), {talk} = this, {metadata} = talk;
    talk.runTransaction(({pushRecord}) => {
      const nowSeconds = talk.readClock();
      if (!metadata.draft) metadata.drafted = nowSeconds;
      metadata.draft = lines.pop();
      for (const source of lines.map(line => line.trim()).filter(Boolean)) {
        const start = Math.max(metadata.time, metadata.drafted);
        metadata.time = Math.max(nowSeconds, start + source.length / CHARACTERS_PER_SECOND);
        pushRecord("waiting", {source, start, end: metadata.time});
      }
    });
    this.isIdle = false;
    clearTimeout(this.idleTimer);
    this.idleTimer = setTimeout(() => { this.isIdle = true; this.sendPendingWords(); }, IDLE_TIMEOUT_MS);
    this.sendPendingWords();
    return metadata.draft;
  }

  get source() { return this.talk.waiting[0]?.source ?? this.talk.metadata.draft; }

  // A stale translation is displayed only while the connection can deliver a new one.
  get openLine() {
    const isDisplayed = this.source.trim() && (this.source.startsWith(this.translatedSource) || !this.connection.warning);
    return {source: this.source, translation: isDisplayed ? this.translation : ""};
  }

  sendPendingWords() {
    if (this.pendingRequest || !this.connection.isOpen) return;
    const words = splitWords(this.source), isComplete = this.talk.waiting.length > 0;
    if (!isComplete && !this.isIdle && !/\s$/.test(this.source) && !UNSPACED_CHARACTER.test(words.at(-1) ?? "")) words.pop();
    // The last word is sent with `last`, as in `simulflow translate`, so a space before Enter changes nothing.
    const reset = this.sentWords.some((word, index) => word !== words[index]) || (isComplete && words.length === this.sentWords.length);
    if (reset) [this.resendCount, this.sentWords] = [Math.min(this.sentWords.length, words.length), []];
    const newWords = words.slice(this.sentWords.length, this.sentWords.length + MAX_MESSAGE_WORDS);
    if (!newWords.length && !reset) return;
    this.sentWords.push(...newWords);
    this.pendingRequest = {text: newWords.join(""), last: isComplete && this.sentWords.length === words.length, reset};
    this.connection.sendMessage(this.pendingRequest);
    this.connection.expectMessage();
  }

  onOpen() {
    Object.assign(this, {pendingRequest: null, sentWords: [], translation: ""});
    this.sendPendingWords();
  }

  onMessage({screen: translation = "", error, ms: latencyMs}) {
    if (error) this.page.showNotice(error);
    if (this.sentWords.length >= this.resendCount)
      Object.assign(this, {translation, translatedSource: this.sentWords.join(""), resendCount: 0, latencyMs});
    if (this.pendingRequest.last) {
      this.talk.runTransaction(({pushRecord, shiftRecord}) => {
        pushRecord("lines", {...this.talk.waiting[0], translation});
        shiftRecord("waiting");
      });
      Object.assign(this, {sentWords: [], translation: "", resendCount: 0});
    }
    this.pendingRequest = null;
    this.sendPendingWords();
  }
}
