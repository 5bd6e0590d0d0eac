background: >
  Patients at hospitals in the United States, Hungary and Switzerland were examined for suspected
  coronary heart disease, at rest and in an exercise test.
goal: Predict whether a patient has heart disease.
columns:
  Age: {meaning: Age of the patient, unit: years}
  Sex: {meaning: Sex of the patient, categories: [F, M]}
  ChestPainType:
    meaning: Kind of chest pain
    categories: [Typical Angina, Atypical Angina, Non-Anginal Pain, Asymptomatic]
  RestingBP: {meaning: Systolic blood pressure at rest, unit: mm Hg}
  Cholesterol: {meaning: Serum cholesterol, unit: mg/dl}
  FastingBS:
    meaning: 1 if fasting blood sugar is above 120 mg/dl, else 0
    categories: [0, 1]
  RestingECG:
    meaning: Electrocardiogram at rest (ST is an ST-T wave abnormality, LVH left ventricular hypertrophy)
    categories: [Normal, ST, LVH]
  MaxHR: {meaning: Highest heart rate reached in the exercise test, unit: beats a minute}
  ExerciseAngina: {meaning: Whether exercise brought on angina, categories: [N, Y]}
  Oldpeak: {meaning: ST depression under exercise relative to rest, unit: mm}
  ST_Slope: {meaning: Slope of the ST segment at peak exercise, categories: [Up, Flat, Down]}
