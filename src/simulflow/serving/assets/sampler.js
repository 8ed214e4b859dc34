// Resamples the microphone on the audio thread. Each output sample is the mean of the input over its interval.
registerProcessor("sampler", class extends AudioWorkletProcessor {
  sampleCount = 0;
  sum = 0;
  coveredFraction = 0;  // The fraction of the next output sample's interval that `sum` holds.
  isRunning = true;

  constructor({processorOptions: {outputRate}}) {
    super();
    this.rateRatio = outputRate / sampleRate;
    this.chunk = new Int16Array(outputRate / 4);
    this.port.onmessage = () => { if (this.isRunning) this.flushChunk(true); };
  }

  flushChunk(last) {
    this.port.postMessage({samples: this.chunk.slice(0, this.sampleCount), last});
    Object.assign(this, {sampleCount: 0, isRunning: !last});
  }

  process([[input = []]]) {
    for (const value of this.isRunning ? input : []) {
      let remainingFraction = this.rateRatio;
      while (this.coveredFraction + remainingFraction >= 1) {
        this.chunk[this.sampleCount++] = 32767 * Math.max(-1, Math.min(1, this.sum + value * (1 - this.coveredFraction)));
        remainingFraction -= 1 - this.coveredFraction;
        this.sum = this.coveredFraction = 0;
        if (this.sampleCount === this.chunk.length) this.flushChunk(false);
      }
      this.sum += value * remainingFraction;
      this.coveredFraction += remainingFraction;
    }
    return this.isRunning;
  }
});
