// The replay of traces. report/replay.py packs them into compressed blocks, which are decoded on demand.
const replay = JSON.parse(getElement("replay-data").textContent);
const [setSelect, numberInput, slider, playButton] = ["replay-set", "replay-number", "replay-step", "replay-play"].map(getElement);
const WORD_INTERVAL_MS = 600, TALK_CONTEXT_MS = 30000;
let sentence, playbackTimer, latestLoadId = 0;

const getSelectedSet = () => replay.sets[setSelect.selectedIndex];

async function decodeBlock(base64) {
  const bytes = Uint8Array.from(atob(base64), character => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

// Return [source, reference, ...the updates of each run] for the sentence at `index`.
async function readSentence(testSet, index) {
  return (await decodeBlock(testSet.blocks[Math.floor(index / replay.block)]))[index % replay.block];
}

// Return the output after the first `count` updates. An update is "ADDED" or "ERASED_COUNT\tADDED".
function applyUpdates(updates, count) {
  const characters = [];
  for (const update of updates.slice(0, Math.max(0, count))) {
    const [added, erasedCount = 0] = update.split("\t").reverse();
    characters.length -= erasedCount;
    for (const character of added) characters.push(character);
  }
  return characters.join("");
}

async function loadSentence() {
  const testSet = getSelectedSet(), loadId = ++latestLoadId;
  const index = Math.min(testSet.size, Math.max(1, Math.floor(numberInput.value) || 1)) - 1;
  numberInput.max = testSet.size;
  if (numberInput.value) numberInput.value = index + 1;
  const [source, reference, ...runs] = await readSentence(testSet, index);
  if (loadId !== latestLoadId) return;
  // Only talks have a `step`: the milliseconds of audio per update.
  sentence = {index, words: source ? source.split("\n") : [], runs: runs.map(run => run.split("\n")), stepMs: testSet.step};
  getElement("replay-kind").textContent = testSet.step ? "Talk" : "Sentence";
  getElement("replay-reference-label").textContent = testSet.step ? "Recording" : "Reference";
  getElement("replay-reference").textContent = reference;
  getElement("replay-runs").replaceChildren(...testSet.runs.map(([system, setting]) => {
    const label = createElement("b", system, "", createElement("span", setting === "default" ? "" : ` ${setting}`, "note"));
    const row = createElement("div", label, "run", createElement("p", "", "output"));
    row.dataset.setting = setting;
    row.lastChild.dir = getElement("replay-reference").dir;
    return row;
  }));
  slider.max = sentence.words.length;
  slider.value = slider.max;
  renderStep();
}

function renderStep() {
  const step = Number(slider.value), previousStep = Math.max(0, step - 1);
  // A talk shows only TALK_CONTEXT_MS before and after the current step.
  const contextSteps = sentence.stepMs ? Math.ceil(TALK_CONTEXT_MS / sentence.stepMs) : Infinity;
  const firstStep = Math.max(0, step - contextSteps);
  const [read, current, unread] = [[firstStep, previousStep], [previousStep, step], [step, step + contextSteps]]
    .map(range => sentence.words.slice(...range).join(""));
  getElement("replay-source").replaceChildren(read, createElement("span", current, "current"), createElement("span", unread, "unread"));
  getElement("replay-time").textContent = sentence.stepMs ? new Date(step * sentence.stepMs).toISOString().slice(11, 19) : `${step} of ${slider.max} words`;
  selectAll(".output", getElement("replay-runs")).forEach((container, runIndex) => {
    container.parentNode.hidden = container.parentNode.dataset.setting !== "default" && !getElement("replay-all").checked;
    const [firstOutput, ...outputs] = [firstStep, previousStep, step].map(count => applyUpdates(sentence.runs[runIndex], count));
    const offset = firstOutput.lastIndexOf(" ", firstOutput.length - 100) + 1;
    renderDiff(container, ...outputs.map(output => output.slice(offset)));
  });
}

function setPlaying(isPlaying) {
  clearInterval(playbackTimer);
  playButton.textContent = isPlaying ? "Pause" : "Play";
  if (!isPlaying) return;
  if (slider.value === slider.max) slider.value = 0;
  renderStep();
  playbackTimer = setInterval(() => {
    slider.stepUp();
    renderStep();
    if (slider.value === slider.max) setPlaying(false);
  }, sentence.stepMs ?? WORD_INTERVAL_MS);
}

async function selectSentence(index) {
  numberInput.value = index + 1;
  await loadSentence();
}

function moveSlider(stepCount) {
  setPlaying(false);
  slider.stepUp(stepCount);
  renderStep();
}

// Arrow keys control the replay while it is visible, unless the focused element handles them itself.
function handleArrowKey(event) {
  const direction = {ArrowLeft: -1, ArrowRight: 1}[event.key], {top, bottom} = getElement("replay").getBoundingClientRect();
  if (!direction || event.altKey || event.metaKey || top > innerHeight || bottom < 0) return;
  if (event.target.matches("input:not([type=checkbox]), select, .scroll")) return;
  event.preventDefault();
  if (event.shiftKey) selectSentence(sentence.index + direction);
  else moveSlider(direction);
}

// Select the next sentence whose source or reference contains the lower-case `query`, wrapping around.
async function findSentence(query) {
  const matches = [];
  for (const [blockIndex, block] of getSelectedSet().blocks.entries())
    (await decodeBlock(block)).forEach(([source, reference], index) => {
      if (`${source.replaceAll("\n", "")}\n${reference}`.toLowerCase().includes(query)) matches.push(blockIndex * replay.block + index);
    });
  getElement("replay-found").textContent = `${matches.length} found`;
  if (matches.length) await selectSentence(matches.find(index => index >= numberInput.value) ?? matches[0]);
}

if (replay.sets.length) {
  for (const control of [setSelect, numberInput]) control.addEventListener("input", loadSentence);
  numberInput.addEventListener("blur", () => { numberInput.value ||= sentence.index + 1; });
  getElement("replay-all").addEventListener("input", renderStep);
  getElement("replay-back").addEventListener("click", () => moveSlider(-1));
  getElement("replay-forward").addEventListener("click", () => moveSlider(1));
  document.addEventListener("keydown", handleArrowKey);
  slider.addEventListener("input", () => { setPlaying(false); renderStep(); });
  playButton.addEventListener("click", () => setPlaying(playButton.textContent === "Play"));
  getElement("replay-find").addEventListener("keydown", event => {
    if (event.key === "Enter") findSentence(event.target.value.toLowerCase());
  });
  loadSentence();
}
