// A WebSocket that reconnects by itself, and describes its failures for the status line.
const RETRY_DELAY_MS = 1000;
const STALL_SECONDS = 3, TIMEOUT_SECONDS = 30;  // Without an expected message.

export class Connection {
  state = "connecting";  // Or open, lost, full or closed.
  deadlineMs = null;  // When the next message is expected.

  // `handler` has onOpen(serverInfo), onMessage(message) and onChange().
  constructor(endpoint, handler, query = "") {
    Object.assign(this, {endpoint, handler, query});
    this.openSocket();
  }

  get isOpen() { return this.state === "open"; }

  get overdueSeconds() { return this.deadlineMs === null ? 0 : (performance.now() - this.deadlineMs) / 1000; }

  get warning() {
    if (this.state === "full") return "The server is full. Waiting for a free connection…";
    if (this.state === "lost") return "Not connected. Trying again…";
    return this.overdueSeconds > STALL_SECONDS ? "The server is not answering…" : "";
  }

  expectMessage(delaySeconds = 0) { this.deadlineMs ??= performance.now() + 1000 * delaySeconds; }

  sendMessage(message) { this.socket.send(ArrayBuffer.isView(message) ? message : JSON.stringify(message)); }

  async openSocket() {
    const serverInfo = await fetch("about", {signal: AbortSignal.timeout(2000 * STALL_SECONDS)}).then(response => response.json()).catch(() => null);
    if (this.state === "closed") return;
    if (!serverInfo || serverInfo.full.includes(this.endpoint)) return this.scheduleRetry(serverInfo ? "full" : "lost");
    const socket = this.socket = new WebSocket(new URL(this.endpoint + this.query, location.href.replace(/^http/, "ws")));
    this.expectMessage();
    socket.onclose = () => this.scheduleRetry("lost");
    socket.onopen = () => {
      Object.assign(this, {state: "open", deadlineMs: null});
      this.handler.onOpen(serverInfo);
      this.handler.onChange();
    };
    socket.onmessage = event => {
      this.deadlineMs = null;
      this.handler.onMessage(JSON.parse(event.data));
      this.handler.onChange();
    };
  }

  // A network failure does not close the socket, so only a timeout detects it.
  checkTimeout() { if (this.overdueSeconds > TIMEOUT_SECONDS) this.scheduleRetry("lost"); }

  scheduleRetry(state) {
    this.close();
    this.state = state;
    this.retryTimer = setTimeout(() => this.openSocket(), RETRY_DELAY_MS);
    this.handler.onChange();
  }

  close() {
    clearTimeout(this.retryTimer);
    if (this.socket) Object.assign(this.socket, {onopen: null, onclose: null, onmessage: null}).close();
    Object.assign(this, {state: "closed", deadlineMs: null, socket: null});
  }
}
