background: >
  Readers saw a question and then ten titles on a screen, one of which answered it, while an eye
  tracker followed their gaze. Each row describes how one word of one title was read.
goal: Predict whether the word's title is irrelevant, relevant or the correct answer.
columns:
  fixcount: Number of fixations on the word
  firstPassCnt: Number of fixations on the word when it was first met
  P1stFixation:
    meaning: 1 if the word was fixated when its title was first read, else 0
    categories: [0, 1]
  P2stFixation:
    meaning: 1 if the word was fixated when its title was read a second time, else 0
    categories: [0, 1]
  prevFixDur: {meaning: Duration of the fixation before the word was first met, unit: ms}
  firstfixDur: {meaning: Duration of the first fixation on the word, unit: ms}
  firstPassFixDur: {meaning: Summed duration of the fixations when the word was first met, unit: ms}
  nextFixDur: {meaning: Duration of the next fixation after the gaze first left the word, unit: ms}
  firstSaccLen: {meaning: Length of the first saccade to the word, unit: pixels}
  lastSaccLen: {meaning: Distance from the last fixation on the word to the next fixation, unit: pixels}
  prevFixPos: {meaning: Distance from the preceding fixation to the start of the word, unit: pixels}
  landingPos: {meaning: Distance from the first fixation on the word to its start, unit: pixels}
  leavingPos: {meaning: Distance from the last fixation on the word to its start, unit: pixels}
  totalFixDur: {meaning: Summed duration of all fixations on the word, unit: ms}
  meanFixDur: {meaning: Mean duration of the fixations on the word, unit: ms}
  nRegressFrom: Number of backward eye movements that started from the word
  regressLen: {meaning: Summed duration of the backward movements that started from the word, unit: ms}
  nextWordRegress:
    meaning: 1 if a backward movement started from the next word, else 0
    categories: [0, 1]
  regressDur: {meaning: Summed duration of the fixations on the word during backward movements, unit: ms}
  pupilDiamMax:
    meaning: Largest pupil diameter during fixations on the word
    unit: the tracker's units, less the reader's mean
  pupilDiamLag:
    meaning: Largest pupil diameter 0.5 to 1.5 seconds after the fixation began
    unit: the tracker's units, less the reader's mean
  timePrtctg: {meaning: Duration of the first fixation over the total fixation time, unit: a fraction}
  nWordsInTitle: Number of words in the title
  titleNo: Position of the title in the list, counted from 1
  wordNo: Position of the word in its title, counted from 1
