# Writes the further tables of benchmarks.classifier as CSV: Rscript benchmarks/tables.R FOLDER
# Needs the R packages mlbench, modeldata, kernlab and MASS.
folder <- commandArgs(TRUE)[1]

export <- function(set, package, name, label, drop = character()) {
  home <- new.env()
  data(list = name, package = package, envir = home)
  table <- as.data.frame(home[[name]])
  table <- table[!is.na(table[[label]]), ]
  columns <- table[setdiff(names(table), c(label, drop))]
  # Factors are written with a letter in front, so that they are read as categories.
  columns[] <- lapply(columns, function(x) if (is.numeric(x)) x else ifelse(is.na(x), NA, paste0("c", x)))
  columns$label <- table[[label]]
  dir.create(file.path(folder, set), showWarnings = FALSE, recursive = TRUE)
  write.csv(columns, file.path(folder, set, paste0(tolower(name), ".csv")), row.names = FALSE, na = "")
}

export("development", "mlbench", "Sonar", "Class")
export("development", "mlbench", "PimaIndiansDiabetes", "diabetes")
export("development", "mlbench", "Satellite", "classes")
export("development", "mlbench", "HouseVotes84", "Class")
export("development", "mlbench", "Soybean", "Class")
export("development", "kernlab", "spam", "type")
export("development", "modeldata", "mlc_churn", "churn")
export("development", "modeldata", "hpc_data", "class")
export("development", "MASS", "crabs", "sp", "index")

export("unseen", "mlbench", "Vowel", "Class")
export("unseen", "mlbench", "BreastCancer", "Class", "Id")
export("unseen", "mlbench", "DNA", "Class")
export("unseen", "mlbench", "Zoo", "type")
export("unseen", "mlbench", "Shuttle", "Class")
export("unseen", "mlbench", "BostonHousing", "chas")
export("unseen", "kernlab", "musk", "Class")
export("unseen", "kernlab", "promotergene", "Class")
export("unseen", "modeldata", "cells", "class", "case")
export("unseen", "modeldata", "attrition", "Attrition")
export("unseen", "modeldata", "ad_data", "Class")
export("unseen", "modeldata", "wa_churn", "churn")
export("unseen", "modeldata", "stackoverflow", "Remote")
export("unseen", "modeldata", "scat", "Species")
export("unseen", "modeldata", "oils", "class")
export("unseen", "modeldata", "two_class_dat", "Class")
export("unseen", "MASS", "birthwt", "low", "bwt")
export("unseen", "MASS", "Cars93", "Type", c("Model", "Make"))
