title: OT3A, one part at a time
description: >
  The OT3A paper's Table 3, for both readings of the method. CFP and CSP are the filters for
  confident and for consistent rows; EM and PL are the entropy and pseudo-label losses. Every
  method here predicts its likeliest class, whatever the objective.
tasks: [heloc, voting, diabetes, assistments, readmission, lead]
backbones:
  - {name: mlp, masking: false, averaging: 0}
methods:
  - source
  - {name: ot3a, label: ot3a}
  - {name: ot3a, cfp: false, csp: false, label: ot3a without CFP and CSP}
  - {name: ot3a, cfp: false, label: ot3a without CFP}
  - {name: ot3a, csp: false, label: ot3a without CSP}
  - {name: ot3a, em: false, pl: false, label: ot3a without EM and PL}
  - {name: ot3a, em: false, label: ot3a without EM}
  - {name: ot3a, pl: false, label: ot3a without PL}
  - {name: ot3a_printed, label: ot3a_printed}
  - {name: ot3a_printed, cfp: false, csp: false, label: ot3a_printed without CFP and CSP}
  - {name: ot3a_printed, cfp: false, label: ot3a_printed without CFP}
  - {name: ot3a_printed, csp: false, label: ot3a_printed without CSP}
  - {name: ot3a_printed, em: false, pl: false, label: ot3a_printed without EM and PL}
  - {name: ot3a_printed, em: false, label: ot3a_printed without EM}
  - {name: ot3a_printed, pl: false, label: ot3a_printed without PL}
seeds: [0, 1, 2]
