// Binds the page's controls to a talk: a speaker's at #talk=NAME, or a viewer's at #watch=LINK.
import {TalkPublisher, TalkSubscriber} from "./audience.js";
import {decodeAudioFile, recordMicrophone} from "./audio.js";
import {CaptionView, getElement} from "./captions.js";
import {MAX_BACKLOG_SECONDS, SpeechClient} from "./speech-client.js";
import {Talk, generateKey} from "./talk.js";
import {TextClient} from "./text-client.js";

const LAG_WARNING_SECONDS = 5;
const POLL_INTERVAL_MS = 500;
const formatCount = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

function showNotice(text) {
  getElement("notice").hidden = !text;
  getElement("notice").firstChild.textContent = text;
}

function showStatus(status, lag, isWarning) {
  if (getElement("status").textContent !== status) getElement("status").textContent = status;
  getElement("lag").textContent = lag;
  getElement("state").classList.toggle("alert", Boolean(isWarning));
}

function addClickHandler(button, handler) {
  button.addEventListener("click", () => Promise.resolve().then(handler).catch(error => showNotice(error.message)));
}

function setLargeType(isLarge) {
  getElement("large").ariaPressed = document.body.classList.toggle("large", isLarge);
  sessionStorage.large = isLarge;
}

function startViewer(talk, view, link) {
  document.body.classList.add("viewing");
  const page = {setServerInfo: serverInfo => view.setLanguages(serverInfo.languages), onChange: renderPage};
  const subscriber = new TalkSubscriber(talk, page, link);
  function renderPage() {
    const {connection, isLive, openLine} = subscriber;
    const warning = connection.warning || (connection.isOpen && !isLive ? "The speaker is not connected." : "");
    showStatus(warning || (connection.isOpen ? "Live." : "Connecting…"), "", warning);
    view.renderTalk(openLine);
  }
  setInterval(() => { subscriber.connection.checkTimeout(); renderPage(); }, POLL_INTERVAL_MS);
}

function startSpeaker(talk, view) {
  let hasRecogniser, stopRecording, isOpeningAudio = false, isRenderScheduled = false;
  const page = {
    showNotice,
    setServerInfo(serverInfo) { view.setLanguages(serverInfo.languages); hasRecogniser = serverInfo.speech; },
    // A microtask, since a hidden tab gets no animation frames and must still publish to its audience.
    onChange() { if (!isRenderScheduled) queueMicrotask(renderPage); isRenderScheduled = true; },
  };
  const textClient = new TextClient(talk, page), speechClient = new SpeechClient(talk, page), publisher = new TalkPublisher(talk, page);
  const listConnections = () => [textClient, speechClient, publisher].map(client => client.connection).filter(Boolean);

  function renderPage() {
    isRenderScheduled = false;
    const speechLine = speechClient.openLine, openLine = speechLine.source || speechLine.tentativeSource ? speechLine : textClient.openLine;
    view.renderTalk(openLine);
    publisher.publishLines(openLine);
    const warning = listConnections().map(connection => connection.warning).find(Boolean), {backlogSeconds} = speechClient, lags = [];
    if (talk.audio.length) lags.push(`${Math.round(backlogSeconds)} s ${stopRecording ? "behind" : "of audio to go"}`);
    if (talk.waiting.length) lags.push(`${formatCount(talk.waiting.length, "line")} waiting`);
    if (!lags.length && !warning && textClient.latencyMs) lags.push(`${Math.round(textClient.latencyMs)} ms`);
    const status = stopRecording ? "Listening." : isOpeningAudio ? "Reading the file…" : textClient.connection.isOpen ? "Ready." : "Connecting…";
    showStatus(warning ? `${warning} Your input is kept.` : status, lags.join(", "), warning || (stopRecording && backlogSeconds > LAG_WARNING_SECONDS));
    if (publisher.link) getElement("audience").href = `#watch=${publisher.link}`;
    getElement("viewers").textContent = formatCount(publisher.viewerCount, "viewer");
    getElement("microphone").ariaPressed = Boolean(stopRecording);
  }
  const pollTimer = setInterval(() => { listConnections().forEach(connection => connection.checkTimeout()); page.onChange(); }, POLL_INTERVAL_MS);

  const textBox = Object.assign(getElement("source"), {value: talk.metadata.draft, disabled: false});
  function submitText(text) {
    const draft = textClient.submitText(text);
    if (draft !== textBox.value) textBox.value = draft;
    page.onChange();
  }
  textBox.addEventListener("input", event => event.isComposing || submitText(textBox.value));
  textBox.addEventListener("compositionend", () => submitText(textBox.value));
  textBox.addEventListener("keydown", event => {
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault();
    submitText(`${textBox.value}\n`);
  });
  textBox.focus();

  async function openAudioInput(startInput) {
    if (hasRecogniser === false) throw new Error("This server takes only text. For speech, start it with --recogniser.");
    if (stopRecording || isOpeningAudio) throw new Error("Another recording is in progress.");
    isOpeningAudio = true;
    await startInput().finally(() => { isOpeningAudio = false; });
  }
  addClickHandler(getElement("microphone"), () => stopRecording ? stopRecording() : openAudioInput(async () => {
    stopRecording = await recordMicrophone(samples => {
      speechClient.appendChunks([samples]);
      if (speechClient.backlogSeconds < MAX_BACKLOG_SECONDS) return;
      showNotice(`The microphone is off, because ${MAX_BACKLOG_SECONDS / 60} minutes of audio are waiting.`);
      stopRecording();
    }, () => { stopRecording = null; speechClient.endRecording(); });
    talk.metadata.time = talk.readClock();
  }));
  const submitFile = file => openAudioInput(async () => {
    talk.readClock();
    speechClient.appendChunks(await decodeAudioFile(file, speechClient.backlogSeconds));
    speechClient.endRecording();
  }).catch(error => showNotice(error.message));
  addClickHandler(getElement("choose"), () => getElement("file").click());
  getElement("file").addEventListener("change", ({target}) => submitFile(target.files[0]).then(() => { target.value = ""; }));
  document.addEventListener("dragover", event => event.dataTransfer.types.includes("Files") && event.preventDefault());
  document.addEventListener("drop", async event => {
    if (event.dataTransfer.files.length) event.preventDefault();
    for (const file of [...event.dataTransfer.files]) await submitFile(file);
  });

  // Two tabs would overwrite each other's records, so only the newest one stays active.
  const tabChannel = new BroadcastChannel(talk.name);
  tabChannel.postMessage("opened");
  tabChannel.onmessage = () => {
    stopRecording?.();
    clearInterval(pollTimer);
    listConnections().forEach(connection => connection.close());
    talk.database = null;
    isRenderScheduled = textBox.disabled = getElement("microphone").disabled = getElement("choose").disabled = true;
    showStatus("This talk is open in another tab. Reload to continue it here.", "", true);
  };
}

if (!location.hash) history.replaceState(null, "", `#talk=${generateKey()}`);
const [, role, talkId] = /^#(talk|watch)=([0-9a-f]{32})$/.exec(location.hash) ?? [];
addEventListener("hashchange", () => location.reload());
if (role) {
  const talk = await Talk.loadTalk(location.hash, () => showNotice("This browser cannot store the talk, so a reload would lose it."));
  const view = new CaptionView(talk);
  (role === "watch" ? startViewer : startSpeaker)(talk, view, talkId);
  for (const button of document.querySelectorAll("[data-save]")) addClickHandler(button, () => view.downloadTalk(button.dataset.save));
  addClickHandler(getElement("delete"), async () => {
    if (!confirm("Delete this talk from this browser?")) return;
    await talk.deleteRecords();
    location.replace("./");
  });
} else {
  showStatus("This link is incomplete.", "", true);
}
setLargeType(sessionStorage.large === "true");
addClickHandler(getElement("large"), () => setLargeType(getElement("large").ariaPressed !== "true"));
addClickHandler(getElement("notice").lastChild, () => showNotice(""));
document.addEventListener("keydown", event => {
  if (event.key !== "Escape") return;
  setLargeType(false);
  getElement("more").open = false;
});
