# This site's own settings. Nothing here leaves the site, and nothing from the server can change it.
version: 1
name: site
data: data                 # a file, a folder, or a list of them; relative paths start at this workspace
model: null                # the user's own model file, if the plan pins one
blind: null                # labelled data that never trains, for `fedrock report`
ledger: ledger.jsonl       # name another workspace's ledger to continue it on the same data

policy:
  max_epsilon: 8           # for the whole ledger, whatever a plan asks for
  delta: 1.0e-5            # a plan with a larger delta is refused
  unit: null               # the record that a plan must protect, such as "depth sample"; null takes the task's
  min_sites: 2             # the fewest sites in a sum
  allow_absences: false    # true: go on without an absent site, with no --accept-absent
  allow_shared_noise: false  # true: trust the other sites to add their shares of the noise
  allow_alone: []          # kinds of data that this site may be the only one to hold
  approval: []             # officers' SSH public keys or .pub files; one of them must approve each bundle

# transport:               # where `push` and `pull` go; see docs/runbook.md
#   url: sftp://user@host/drop
# rock:                    # see docs/rock.md
#   pore_label: 0
#   voxel_length: 2.25     # microns, for images that do not say
# wells:                   # see docs/well-logs.md
#   aliases: {DEN: [MY_RHOB]}
#   units: {NEU: "%"}      # where a file gives none
#   hold_out: [15/9-F-11]  # wells that calibrate the intervals
# seismic:                 # see docs/seismic.md
#   depth_unit: ft
