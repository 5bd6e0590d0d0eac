background: A European online shop listed laptops with their specifications, in about 2017.
goal: Predict a laptop's price in euros.
columns:
  Company:
    meaning: Maker of the laptop
    categories: [Acer, Apple, Asus, Chuwi, Dell, Fujitsu, Google, HP, Huawei, Lenovo, LG, Mediacom, Microsoft, MSI, Razer, Samsung, Toshiba, Vero, Xiaomi]
  Product: {meaning: "The model's name, without the maker's", type: category}
  TypeName:
    meaning: Kind of laptop
    categories: [2 in 1 Convertible, Gaming, Netbook, Notebook, Ultrabook, Workstation]
  Inches: {meaning: Diagonal of the screen, unit: inches}
  Ram: {meaning: Main memory, unit: GB}
  OS:
    meaning: Operating system
    categories: [Android, Chrome OS, Linux, Mac OS X, macOS, No OS, Windows 10, Windows 10 S, Windows 7]
  Weight: {meaning: Weight of the laptop, unit: kg}
  Screen: {meaning: Class of the screen's resolution, categories: [Standard, Full HD, Quad HD+, 4K Ultra HD]}
  ScreenW: {meaning: Width of the screen, unit: pixels}
  ScreenH: {meaning: Height of the screen, unit: pixels}
  Touchscreen: {meaning: Whether the screen responds to touch, categories: ["No", "Yes"]}
  IPSpanel: {meaning: Whether the screen is an IPS panel, categories: ["No", "Yes"]}
  RetinaDisplay: {meaning: Whether the screen is a Retina display, categories: ["No", "Yes"]}
  CPU_company: {meaning: Maker of the processor, categories: [AMD, Intel, Samsung]}
  CPU_freq: {meaning: Base clock of the processor, unit: GHz}
  CPU_model:
    meaning: The processor's family and number, with a space and no hyphen between them, without the maker
    type: category
  PrimaryStorage: {meaning: Size of the first drive, unit: GB}
  SecondaryStorage: {meaning: "Size of the second drive, or 0 if there is none", unit: GB}
  PrimaryStorageType: {meaning: Kind of the first drive, categories: [Flash Storage, HDD, Hybrid, SSD]}
  SecondaryStorageType: {meaning: Kind of the second drive, categories: [HDD, Hybrid, SSD, "No"]}
  GPU_company: {meaning: Maker of the graphics processor, categories: [AMD, ARM, Intel, Nvidia]}
  GPU_model: {meaning: "The graphics processor's name, without the maker's", type: category}
