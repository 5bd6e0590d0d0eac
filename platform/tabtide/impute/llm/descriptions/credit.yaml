background: >
  A German bank recorded the finances and circumstances of people who applied for a consumer loan
  in the 1970s, and later rated each as a good or a bad risk.
goal: Predict whether an applicant is a good or a bad credit risk.
columns:
  checking_status:
    meaning: Balance of the applicant's checking account, in Deutsche Mark
    categories: ["<0", "0<=X<200", ">=200", nochecking]
  duration: {meaning: Term of the loan, unit: months}
  credit_history:
    meaning: How earlier loans were repaid
    categories: [nocredits/allpaid, allpaid, existingpaid, delayedpreviously, critical/otherexistingcredit]
  purpose:
    meaning: What the loan is for
    categories: [newcar, usedcar, furniture/equipment, radio/tv, domesticappliance, repairs, education, retraining, business, other]
  credit_amount: {meaning: Size of the loan, unit: Deutsche Mark}
  savings_status:
    meaning: Savings and bonds, in Deutsche Mark
    categories: ["<100", "100<=X<500", "500<=X<1000", ">=1000", noknownsavings]
  employment:
    meaning: Years with the present employer
    categories: [unemployed, "<1", "1<=X<4", "4<=X<7", ">=7"]
  installment_commitment:
    meaning: Instalments as a share of disposable income
    unit: a band, coded 1 to 4
  personal_status:
    meaning: Sex and marital status (div is divorced, sep and dep separated, mar married, wid widowed)
    categories: [malediv/sep, femalediv/dep/mar, malesingle, malemar/wid]
  other_parties:
    meaning: Other debtors or guarantors
    categories: [none, coapplicant, guarantor]
  residence_since: {meaning: Time at the present address, unit: "a band, coded 1 to 4"}
  property_magnitude:
    meaning: The most valuable property owned
    categories: [realestate, lifeinsurance, car, noknownproperty]
  age: {meaning: Age of the applicant, unit: years}
  other_payment_plans:
    meaning: Instalment plans with other lenders
    categories: [bank, stores, none]
  housing:
    meaning: How the applicant is housed
    categories: [rent, own, forfree]
  existing_credits: Number of loans at this bank, this one included
  job:
    meaning: Level of the applicant's job
    categories: [unemp/unskillednonres, unskilledresident, skilled, highqualif/selfemp/mgmt]
  num_dependents: Number of people whom the applicant must maintain
  own_telephone:
    meaning: Whether a telephone is registered in the applicant's name
    categories: [none, "yes"]
  foreign_worker:
    meaning: Whether the applicant is recorded as a foreign worker
    categories: ["yes", "no"]
