// The publisher and the subscriber of an audience link.
import {Connection} from "./connection.js";

const MAX_MESSAGE_LINES = 100;
const HEARTBEAT_SECONDS = 3;  // Both ends get a message this often, so that they detect a stall.

export class TalkPublisher {
  link = "";
  viewerCount = 0;

  constructor(talk, page) {
    Object.assign(this, {talk, page, onChange: page.onChange, connection: new Connection("present", this)});
  }

  // Sends the finished lines that the server lacks, and the unfinished `openLine`.
  publishLines(openLine) {
    if (this.isAwaitingReply || !this.connection.isOpen) return;
    const lines = this.isRejected ? [] : this.talk.lines.slice(this.sentCount, this.sentCount + MAX_MESSAGE_LINES);
    const openLineJson = JSON.stringify(openLine);
    if (!lines.length && openLineJson === this.openLineJson && performance.now() - this.sendTimeMs < 1000 * HEARTBEAT_SECONDS) return;
    this.connection.sendMessage({key: this.talk.metadata.key, lines, open: openLine});
    this.connection.expectMessage();
    Object.assign(this, {isAwaitingReply: true, sentCount: this.sentCount + lines.length, openLineJson, sendTimeMs: performance.now()});
  }

  onOpen(serverInfo) {
    Object.assign(this, {isAwaitingReply: false, isRejected: false, sentCount: 0, openLineJson: null});
    this.page.setServerInfo(serverInfo);
  }

  onMessage({error, link = this.link, viewers: viewerCount = this.viewerCount}) {
    Object.assign(this, {link, viewerCount, isAwaitingReply: false});
    if (!error) return;
    this.isRejected = true;
    this.page.showNotice(error);
  }
}

export class TalkSubscriber {
  isLive = false;
  openLine = {};

  constructor(talk, page, link) {
    Object.assign(this, {talk, page, onChange: page.onChange, connection: new Connection("watch", this, `?link=${link}`)});
  }

  onOpen(serverInfo) { this.page.setServerInfo(serverInfo); }

  // After a reconnection, the server sends the lines again from index 0.
  onMessage({live: isLive, at: startIndex = 0, lines = [], open: openLine = this.openLine}) {
    const newLines = lines.slice(this.talk.lines.length - startIndex);
    if (newLines.length) this.talk.runTransaction(({pushRecord}) => newLines.forEach(line => pushRecord("lines", line)));
    Object.assign(this, {isLive, openLine});
    this.connection.expectMessage(HEARTBEAT_SECONDS);
  }
}
