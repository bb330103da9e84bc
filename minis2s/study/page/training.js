// The run's loss, gradient norm and learning rate, step by step.

function drawTraining() {
  const GAP = 32, NARROWEST_HALF = 420;
  const { epochs, steps, clip } = data.training, room = part("curves").clientWidth;
  const half = Math.floor((room - GAP) / 2), width = half >= NARROWEST_HALF ? half : room;
  const lastStep = Math.max(1, largest([...epochs, ...steps].map((line) => line.step)));
  const xAxis = linearAxis(lastStep, Math.floor(width / 90), true);
  const points = (lines, key) => lines.filter((line) => key in line).map((line) => [line.step, line[key]]);

  // What the run did not record gets no chart.
  function chart(title, lines, fixedAxis) {
    const values = lines.filter((line) => !line.limit).flatMap((line) => line.points.map(([, value]) => value));
    if (!values.length) return null;
    const yAxis = fixedAxis ?? linearAxis(largest(values), 5);
    return lineChart({ title, xName: "training step", width, xAxis, yAxis, lines });
  }

  const stride = steps.length > 1 ? steps[1].step - steps[0].step : 1;  // a long run keeps a sample
  const each = stride > 1 ? `one step in ${stride}` : "each step";
  const ofSteps = (key, name, ink) => ({ name, ink, thin: true, points: points(steps, key) });
  const ofEpochs = (key, name, ink, dashes) => ({ name, ink, dashes, points: points(epochs, key) });
  const limit = { name: `clipping limit, ${clip}`, ink: "red", dashes: "5 3", limit: clip, points: [[0, clip], [lastStep, clip]] };
  const clipped = points(epochs, "clipped").map(([step, share]) => [step, 100 * share]);
  const norms = steps.length ? ofSteps("gradient_norm", each, "green") : ofEpochs("gradient_norm", "each epoch's mean", "green");
  put("curves",
    chart("Loss per token", [
      steps.length ? ofSteps("loss", `training, ${each}`, "blue") : ofEpochs("train_loss", "training, each epoch's mean", "blue", "5 3"),
      ofEpochs("valid_loss", "validation", "orange"),
    ]),
    chart("The gradient's norm, before clipping", clip > 0 ? [norms, limit] : [norms],
      logAxis([clip, ...norms.points.map(([, norm]) => norm)])),
    chart("Learning rate", [ofSteps("learning_rate", each, "pink")]),
    clip > 0 && chart("Steps that were clipped, in per cent", [{ name: "each epoch", ink: "red", points: clipped }],
      linearAxis(100, 5)));
  part("no-steps").hidden = steps.length > 0;
  part("with-steps").hidden = steps.length === 0;
}
