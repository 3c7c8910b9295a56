# Indiana University chest X-ray reports (Demner-Fushman et al., 2016; CC BY-NC-ND 4.0).
# Without the images, `validate` and `audit` run.
problem:
  name: iu-reports
  kind: report
  intended_use: A demonstration of reports as data. Not for use on patients.
data:
  manifest: ../../../shared/data/iu-xray-reports/NLMCXR_reports.tgz
  # image: NLMCXR_png/{image}.png
  patient: report
  bag: report
  text: text
