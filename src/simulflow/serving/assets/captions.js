// Renders a talk, and downloads it as text or subtitles.
export const getElement = id => document.getElementById(id);
const MAX_DISPLAYED_WAITING_LINES = 5;

export class CaptionView {
  languages = [{direction: "auto"}, {direction: "auto"}];
  displayedTranslation = "";
  shouldAutoScroll = true;  // Until the reader scrolls up.

  constructor(talk) {
    this.talk = talk;
    const container = getElement("captions");
    container.addEventListener("scroll", () => {
      const isAtEnd = container.scrollHeight - container.scrollTop - container.clientHeight < 40;
      if (isAtEnd || container.scrollTop < this.previousScrollTop) this.shouldAutoScroll = isAtEnd;
      this.previousScrollTop = container.scrollTop;
    });
  }

  setLanguages(languages) {
    this.languages = languages;
    for (const line of document.querySelectorAll(".line")) this.setLanguageAttributes(line);
    Object.assign(getElement("source"), {dir: languages[0].direction, lang: languages[0].code ?? ""});
  }

  setLanguageAttributes(line) {
    this.languages.forEach(({code, direction}, index) => Object.assign(line.children[index], {dir: direction, lang: code ?? ""}));
    return line;
  }

  createLine(source, translation) { return this.setLanguageAttributes(createElement("div", createElement("p", source), "line", createElement("p", translation))); }

  // Renders the talk's finished and waiting lines, and the given open line.
  renderTalk({source = "", tentativeSource = "", translation = ""}) {
    const history = getElement("history"), container = getElement("captions"), newLines = this.talk.lines.slice(history.childElementCount);
    for (const line of newLines) history.append(this.createLine(line.source, line.translation));
    const waitingSources = this.talk.waiting.slice(1, 1 + MAX_DISPLAYED_WAITING_LINES).map(line => line.source);
    // Rendering unchanged text again would clear the reader's selection.
    const renderedJson = JSON.stringify([source, tentativeSource, waitingSources]);
    if (renderedJson !== this.renderedJson) {
      getElement("transcript").replaceChildren(source, createElement("span", tentativeSource, "tentative"));
      getElement("waiting").replaceChildren(...waitingSources.map(text => this.createLine(text, "waiting")));
    }
    if (newLines.length || translation !== this.displayedTranslation)
      renderDiff(getElement("output"), newLines.length || !translation ? "" : this.displayedTranslation, translation);
    Object.assign(this, {renderedJson, displayedTranslation: translation, openLine: {source: source + tentativeSource, translation}});
    if (this.shouldAutoScroll) container.scrollTop = container.scrollHeight;
  }

  // `format` is txt, srt or vtt. Text has all the input and needs no server. Subtitles have the finished translations.
  async downloadTalk(format) {
    const {lines, waiting, metadata} = this.talk;
    const unfinishedLines = [this.openLine, ...waiting.slice(1), {source: waiting.length ? metadata.draft : ""}].filter(line => line.source);
    let content = [...lines, ...unfinishedLines].map(({source, translation = ""}) => `${source}\n${translation}\n`).join("\n");
    if (format !== "txt") {
      const passages = lines.map(line => [line.translation, line.start, line.end]).sort((a, b) => a[1] - b[1]);
      const response = await fetch(`subtitles.${format}`, {method: "POST", body: JSON.stringify({passages})})
        .catch(() => { throw new Error("Subtitles need the server. The text can be saved now."); });
      content = await response.text();
      if (!response.ok) throw new Error(content);
    }
    Object.assign(createElement("a"), {href: URL.createObjectURL(new Blob([content])), download: `talk.${format}`}).click();
  }
}
