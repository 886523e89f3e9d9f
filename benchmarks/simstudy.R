# The CPU seconds that R's simstudy takes to draw the two trials of designs.py.
# It needs the package, or a checkout of its source named by SIMSTUDY_SOURCE: these calls use none of its compiled code.
checkout <- Sys.getenv("SIMSTUDY_SOURCE")
suppressMessages({
  library(data.table)
  if (checkout == "") {
    library(simstudy)
  } else {
    library(glue)
    for (file in list.files(file.path(checkout, "R"), "\\.R$", full.names = TRUE)) source(file)
  }
})
setDTthreads(1)

covariates <- defData(varname = "s", formula = "1;4", dist = "uniformInt")
covariates <- defData(covariates, varname = "x", formula = 0, variance = 1)
covariates <- defData(covariates, varname = "z", formula = 0, variance = 1)
outcome <- defDataAdd(varname = "y", formula = "-1 + 0.5*a + x + 0.3*z + 0.2*s", dist = "binary", link = "logit")
sites <- defData(varname = "z", formula = 0, variance = 1, id = "s")
sites <- defData(sites, varname = "size", formula = 50, variance = 0.25, dist = "negBinomial")
people <- defDataAdd(varname = "x", formula = 0, variance = 1)

stratified <- function() addColumns(outcome, trtAssign(genData(1000, covariates), strata = "s", grpName = "a"))
clustered <- function() {
  rows <- genCluster(trtAssign(genData(20, sites), grpName = "a"), "s", "size", "id")
  addColumns(outcome, addColumns(people, rows))
}

for (trial in list(stratified, clustered)) {
  for (warm in 1:5) trial()
  cat(sum(system.time(for (i in 1:100) trial())[1:2]) / 100, "\n")
}
