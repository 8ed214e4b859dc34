"use strict";
// Shared by the report and the live page. Text is only ever inserted as text nodes, never as HTML.

// A Chinese or Japanese character, which counts as one word.
const UNSPACED_CHARACTER = /[\u2e80-\u2fdf\u3001-\u30ff\u31f0-\u31ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\uff01-\uff9f\u{20000}-\u{323af}]/u;
// Thai, Lao, Burmese and Khmer, whose word boundaries need a dictionary.
const DICTIONARY_SCRIPT = /[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]/;
const MAX_DIFF_TABLE_CELLS = 4e6;

function createElement(tag, firstChild = "", className = "", ...otherChildren) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(firstChild, ...otherChildren);
  return node;
}

// Split `text` into words. Each word keeps the whitespace that precedes it.
function splitWords(text) {
  const unspaced = UNSPACED_CHARACTER.source;
  const words = text.match(new RegExp(`\\s*(?:${unspaced}|(?:(?!${unspaced})\\S)+)`, "gu")) ?? [];
  const segmenter = new Intl.Segmenter(undefined, {granularity: "word"});
  return words.flatMap(word => DICTIONARY_SCRIPT.test(word) ? Array.from(segmenter.segment(word), part => part.segment) : word);
}

// Render `newText` in `container`, with <ins> and <del> for its word-level diff from `oldText`.
function renderDiff(container, oldText, newText) {
  let [oldWords, newWords] = [oldText, newText].map(splitWords), prefixLength = 0;
  const isEqual = (i, j) => i < oldWords.length && oldWords[i].trim() === newWords[j]?.trim();
  while (isEqual(prefixLength, prefixLength)) prefixLength++;
  container.replaceChildren(newWords.slice(0, prefixLength).join(""));
  [oldWords, newWords] = [oldWords.slice(prefixLength), newWords.slice(prefixLength)];
  // lcs[i][j] is the length of the longest common subsequence of oldWords[i:] and newWords[j:].
  // The table is skipped if it would exceed MAX_DIFF_TABLE_CELLS, and the diff is then not minimal.
  const rowCount = oldWords.length * newWords.length > MAX_DIFF_TABLE_CELLS ? 0 : oldWords.length;
  const lcs = Array.from({length: rowCount + 1}, () => new Uint32Array(newWords.length + 1));
  for (let i = rowCount - 1; i >= 0; i--)
    for (let j = newWords.length - 1; j >= 0; j--)
      lcs[i][j] = isEqual(i, j) ? lcs[i + 1][j + 1] + 1 : Math.max(lcs[i + 1][j], lcs[i][j + 1]);
  const appendEdit = (tag, word) => container.append(word.match(/^\s*/)[0], createElement(tag, word.trim()));
  for (let i = 0, j = 0; i < oldWords.length || j < newWords.length;) {
    if (isEqual(i, j)) container.append(newWords[j++]), i++;
    else if (i < oldWords.length && (!rowCount || lcs[i + 1][j] === lcs[i][j])) appendEdit("del", oldWords[i++]);
    else appendEdit("ins", newWords[j++]);
  }
}
