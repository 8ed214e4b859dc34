// A talk, and its copy in the browser's IndexedDB. The server stores nothing that is not here.
const awaitRequest = request => new Promise((resolve, reject) => {
  request.onsuccess = () => resolve(request.result);
  request.onerror = () => reject(request.error);
});

export function generateKey() {
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), byte => byte.toString(16).padStart(2, "0")).join("");
}

// The names of the three lists and the fields of all records are stored keys. Times are in seconds.
export class Talk {
  lines = [];  // Finished lines: {source, translation, start, end}.
  waiting = [];  // Typed lines that are not translated yet: {source, start, end}.
  audio = [];  // Chunks that no finished line covers yet: {start, samples}, or {last} at the end of a recording.
  metadata = {
    key: generateKey(),  // The secret that permits publishing to the audience link.
    draft: "",  // The content of the text box. `drafted` is the time at which it was started.
    began: null,  // The Unix time of the first input, in milliseconds.
    time: 0,  // Where the next input starts.
    heard: 0,  // Where the audio of the finished lines ends.
    count: 0,  // The number of the next record.
  };

  static async loadTalk(name, onStorageError) {
    const talk = Object.assign(new Talk(), {name, onStorageError});
    try {
      const request = indexedDB.open("simulflow", 1);
      request.onupgradeneeded = () => request.result.createObjectStore("records");
      talk.database = await awaitRequest(request);
      const store = talk.database.transaction("records").objectStore("records");
      const [lines, waiting, audio, [metadata = talk.metadata]] = await Promise.all(["lines", "waiting", "audio", "notes"]
        .map(kind => awaitRequest(store.getAll(IDBKeyRange.bound([name, kind], [name, kind, []])))));
      Object.assign(talk, {lines, waiting, audio, metadata});
    } catch {
      onStorageError();
    }
    return talk;
  }

  // Stores the changes that `applyChanges` makes to the lists, together with the metadata, atomically.
  runTransaction(applyChanges) {
    const transaction = this.database?.transaction("records", "readwrite"), store = transaction?.objectStore("records");
    applyChanges({
      pushRecord: (kind, record) => {
        this[kind].push(record = {...record, number: this.metadata.count++});
        store?.put(record, [this.name, kind, record.number]);
      },
      shiftRecord: kind => {
        const {number} = this[kind].shift();
        store?.delete([this.name, kind, number]);
      },
    });
    if (!transaction) return;
    store.put(this.metadata, [this.name, "notes", 0]);
    transaction.onabort = this.onStorageError;
    transaction.commit();
  }

  // Returns the talk's time. The first call starts the clock.
  readClock() {
    this.metadata.began ??= Date.now();
    return Math.max(this.metadata.time, (Date.now() - this.metadata.began) / 1000);
  }

  async deleteRecords() {
    const transaction = this.database?.transaction("records", "readwrite");
    this.database = null;
    transaction?.objectStore("records").delete(IDBKeyRange.bound([this.name], [this.name, []]));
    if (transaction) await new Promise(resolve => { transaction.oncomplete = resolve; });
  }
}
