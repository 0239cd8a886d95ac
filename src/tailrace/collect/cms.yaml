# The CMS collection: four streams of file accesses, each joined to the DBS catalogue.
# To change it: tailrace collect --print > cms.yaml, and then tailrace collect cms.yaml --root DIR ...
instances: [global, phys01, phys02, phys03]
output:
  null_text: "null"

catalogues:
  files: &files
    path: project/awg/cms/CMS_DBS3_PROD_{INST}/current/FILES/part-*
    header: false
    null_values: ["null"]
    key: 1
    columns:
      dataset_id: &dataset_id {from: 3, type: int}
      file_size: &file_size {from: 8, type: int, unit: bytes}
    join: &join_datasets {catalogue: datasets, key: dataset_id, unmatched: drop}

  datasets:
    path: project/awg/cms/CMS_DBS3_PROD_{INST}/current/DATASETS/part-*
    header: false
    null_values: ["null"]
    key: 0
    columns:
      primds: {from: 1, split: {at: /, take: 1}}
      procds: {from: 1, split: {at: /, take: 2}}
      tier: {from: 1, split: {at: /, take: 3}}

  # The next three serve --uniform only.
  files_with_replicas:
    <<: *files
    columns:
      dataset_id: *dataset_id
      file_size: *file_size
      block_id: {from: 4, type: int}
    join:
      - *join_datasets
      - {catalogue: blocks, key: block_id, columns: [file_replicas]}

  blocks:
    path: project/awg/cms/CMS_DBS3_PROD_{INST}/current/BLOCKS/part-*
    optional: true
    header: false
    null_values: ["null"]
    key: 0
    columns:
      block_name: 1
    join: {catalogue: replicas, key: block_name, fill: {file_replicas: 0}}

  # PhEDEx's snapshot of the day. A node counts if it holds every file of the block.
  replicas:
    path: project/awg/cms/phedex/block-replicas-snapshots/csv/*{yyyy}-{mm}-{dd}*/part-*
    optional: true
    header: false
    null_values: ["null"]
    key: 6
    columns:
      block_files: {from: 8, type: int}
      node: 13
      node_files: {from: 20, type: int}
    where:
      node_files: {same_as: block_files}
    totals:
      file_replicas: {count_distinct: node}

streams:
  AAA: &aaa
    path: project/monitoring/archive/xrootd/raw/gled/{yyyy}/{mm}/{dd}
    columns: &aaa_columns
      file_name:
        from: data.file_lfn
        # Names come as file:/store/..., //store/..., /eos/cms/store/... and root://host//store/...
        replace: &logical_name
          pattern: '^(?:(?:file:|x?roots?://[^/]*)/+(?:eos/cms/+)?|/+eos/cms/+|//+)'
          by: /
      file_size: {from: data.file_size, type: int, unit: bytes}
      user_dn: data.user_dn
      start_time: {from: data.start_time, type: int, unit: ms}
      end_time: {from: data.end_time, type: int, unit: ms}
      read_bytes: {from: data.read_bytes, type: int, unit: bytes}
      source: {value: xrootd}
    join: &join_files {catalogue: files, key: file_name, unmatched: drop, columns: [primds, procds, tier]}
    distinct: true

  CMSSW: &cmssw
    path:
      - project/monitoring/archive/cmssw_pop/raw/metric/year={yyyy}/month={m}/day={d}
      - project/monitoring/archive/cmssw_pop/raw/metric/{yyyy}/{mm}/{dd}
      - project/monitoring/archive/cmssw_pop/raw/metric/{yyyy}/{m}/{d}
      - project/awg/cms/cmssw-popularity/avro-snappy/year={yyyy}/month={m}/day={d}
    columns: &cmssw_columns
      file_name: {from: [data.file_lfn, FILE_LFN], replace: *logical_name}
      file_size: {from: [data.file_size, FILE_SIZE], type: int, unit: bytes}
      site_name: [data.site_name, SITE_NAME]
      user_dn: [data.user_dn, USER_DN]
      start_time: &cmssw_start {from: [data.start_time, START_TIME], type: int, unit: s}
      end_time: &cmssw_end {from: [data.end_time, END_TIME], type: int, unit: s}
      read_bytes: {from: [data.read_bytes, READ_BYTES], type: int, unit: bytes}
      source: {value: cmssw}
    join: *join_files
    distinct: true

  # Four layouts, mixed within a day. In the oldest, "data" is k=v&k=v text; two others repeat that in "data.raw".
  EOS: &eos
    path:
      - project/monitoring/archive/eos-report/logs/cms/{yyyy}/{mm}/{dd}
      - project/monitoring/archive/eos/logs/reports/cms/{yyyy}/{mm}/{dd}
    columns: &eos_columns
      file_name:
        from: [data.path, data.eos.path, data.eos_path, {from: data.raw, param: path}, {from: data, param: path}]
        replace: *logical_name
      user_dn:
        - data.sec.info
        - data.eos.sec.info
        - data.sec_info
        - {from: data.raw, param: sec.info}
        - {from: data, param: sec.info}
      source: {value: eos}
      start_time: {from: metadata.timestamp, type: int, unit: ms}
      end_time: {from: metadata.timestamp, type: int, unit: ms}
    join: &join_files_with_size {<<: *join_files, columns: [file_size, primds, procds, tier]}
    distinct: true

  CRAB: &crab
    path: project/awg/cms/jm-data-popularity/avro-snappy/year={yyyy}/month={m}/day={d}
    columns: &crab_columns
      file_name: {from: FileName, replace: *logical_name}
      site_name: SiteName
      wc: {from: WrapWC, type: float, unit: s}
      cpu: {from: WrapCPU, type: float, unit: s}
      start_time: {from: StartedRunningTimeStamp, type: int, unit: ms}
      end_time: {from: FinishedTimeStamp, type: int, unit: ms}
      source: {value: crab}
    join: *join_files_with_size
    distinct: true

# With --uniform, every stream has the same columns, null where it has nothing to say, and times in milliseconds.
uniform:
  AAA:
    <<: *aaa
    columns:
      <<:
        - *aaa_columns
        - &nulls
          site_name: []
          user_dn: []
          read_bytes: {from: [], type: int, unit: bytes}
          cpu: {from: [], type: float, unit: s}
          wc: {from: [], type: float, unit: s}
    join: &join_replicas
      <<: *join_files
      catalogue: files_with_replicas
      columns: [primds, procds, tier, file_replicas]
    select: &ideal_record
      [file_name, file_size, primds, procds, tier, site_name, file_replicas, user_dn, start_time, end_time, read_bytes,
       cpu, wc, source]

  CMSSW:
    <<: *cmssw
    columns:
      <<: [*cmssw_columns, *nulls]
      start_time: {<<: *cmssw_start, scale: 1000, unit: ms}
      end_time: {<<: *cmssw_end, scale: 1000, unit: ms}
    join: *join_replicas
    select: *ideal_record

  EOS:
    <<: *eos
    columns: {<<: [*eos_columns, *nulls]}
    join: &join_replicas_with_size {<<: *join_replicas, columns: [file_size, primds, procds, tier, file_replicas]}
    select: *ideal_record

  CRAB:
    <<: *crab
    columns: {<<: [*crab_columns, *nulls]}
    join: *join_replicas_with_size
    select: *ideal_record
