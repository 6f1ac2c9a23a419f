# Questions in MMLU's layout: zsg eval --tasks examples/exam.yaml --shots 2
note: model-labelled
data: {test: exam_test.csv, dev: exam_dev.csv}
shots_from: dev
header: [question, A, B, C, D, answer]
options: [A, B, C, D]
keys: letters
label: answer
templates:
  lettered:
    input: "{{ question }}\n{{ lettered_options }}\nAnswer:"
    options: letters
