"""Write one seeded, synthetic day of CMS log streams and a DBS catalogue in CMSSpark's HDFS layout.

    make_day.py --root DIR [--date 20170412] [--scale 1.0] [--catalogue-scale S] [--seed 1] [--jobs 2]

Scale 1 is 2M DBS FILES rows, 20k datasets and 300k records in each of four streams. About 10% of
the records repeat an earlier one and about 10% name a file that is not in the catalogue. Every
person is invented. DIR/expected.json gets each stream's row count after join and DISTINCT.
The bytes depend only on the arguments, not on --jobs.
"""

import argparse
import calendar
import functools
import gzip
import hashlib
import json
import multiprocessing
import random
import time
from pathlib import Path

import fastavro
import msgspec

DBS = "project/awg/cms/CMS_DBS3_PROD_GLOBAL/current"
PARTS = 4
TIERS = ["AOD", "AODSIM", "MINIAOD", "MINIAODSIM", "NANOAODSIM", "RAW", "RAW-RECO", "GEN-SIM"]
PRIMARY = [
    "SingleElectron",
    "DoubleMuon",
    "JetHT",
    "MinBias_TuneCUETP8M1_13TeV-pythia8",
    "TTJets_TuneCP5_13TeV-amcatnloFXFX-pythia8",
    "QCD_Flat_Pt-15to7000_TuneCUETP8M1_14TeV_pythia8",
]
ERAS = ["Run2016B", "Run2016C", "Run2011B", "RunIISummer16MiniAODv2", "PhaseISpring17GS"]
PROCESSING = ["PromptReco", "23Sep2016", "90X_upgrade2017_realistic_v20", "PUMoriond17_80X_mcRun2_asymptotic_2016"]
SITES = [
    "T0_CH_CERN",
    "T1_US_FNAL",
    "T1_DE_KIT",
    "T1_IT_CNAF",
    "T2_CH_CERN",
    "T2_US_MIT",
    "T2_DE_DESY",
    "T2_UK_London_IC",
    "T2_IT_Pisa",
    "T2_FR_IPHC",
    "T2_BE_IIHE",
    "T3_US_FNALLPC",
]
GIVEN = ["Avrel", "Bexa", "Corvin", "Dálith", "Emmerel", "Fennick", "Garrow", "Hesper", "Ilvane", "Jorūn"]
FAMILY = ["Quillfeather", "Marrowby", "Thistlewick", "Ondraváš", "Vexley", "Brindlemoor", "O'Tarrow"]
JM_NAMES = """JobId FileName IsParentFile ProtocolUsed SuccessFlag FileType LumiRanges StrippedFiles BlockId
StrippedBlocks BlockName InputCollection Application ApplicationVersion Type GenericType NewGenericType NewType
SubmissionTool InputSE TargetCE SiteName SchedulerName JobMonitorId TaskJobId SchedulerJobIdV2 TaskId TaskMonitorId
NEventsPerJob NTaskSteps JobExecExitCode JobExecExitTimeStamp StartedRunningTimeStamp FinishedTimeStamp WrapWC
WrapCPU ExeCPU NCores NEvProc NEvReq WNHostName JobType UserId GridName"""
JM_FIELDS = JM_NAMES.split()
JM_SCHEMA = {
    "type": "record",
    "name": "QueryResult",
    "fields": [
        {"name": f, "type": ["null", "long" if f.endswith("TimeStamp") else "string"], "default": None}
        for f in JM_FIELDS
    ],
}


def dashed(h):
    return f"{h[:8]}-{h[8:12]}-{h[12:16]}-{h[16:20]}-{h[20:32]}"


def uuid(rng):
    return dashed(f"{rng.getrandbits(128):032x}")


def below(rng, n):
    return int(rng.random() * n)


@functools.cache
def dataset(i):
    """Return dataset i's name and the directory of its files."""
    r = random.Random(i)
    primary, era, tier = r.choice(PRIMARY), r.choice(ERAS), r.choice(TIERS)
    processing = f"{r.choice(PROCESSING)}_ext{i}-v{r.randint(1, 3)}"
    kind = "mc" if "SIM" in tier else "data"
    return f"/{primary}/{era}-{processing}/{tier}", f"/store/{kind}/{era}/{primary}/{tier}/{processing}"


@functools.cache
def person(i):
    """Return user i's login, name and DN. A few DNs hold a comma, as real ones do."""
    r = random.Random(i)
    given, family = r.choice(GIVEN), r.choice(FAMILY)
    login, name = f"user{i:04d}", f"{given} {family}"
    unit = "O=Example Institute, Physics" if i % 50 == 7 else "OU=Organic Units"
    return login, name, f"/DC=org/DC=example/{unit}/OU=Users/CN={login}/CN={500000 + i}/CN={name}"


def catalogue_file(cfg, i):
    """Return file i's name, dataset, size and digest. Files from cfg.files on are not catalogued."""
    h = hashlib.md5(b"%d:%d" % (cfg.seed, i), usedforsecurity=False).hexdigest().upper()
    ds = (i // 25 * 7919) % cfg.datasets  # files are registered in runs of one dataset
    return f"{dataset(ds)[1]}/{i // 25 % 90000:05d}/{dashed(h)}.root", ds, 10**7 + int(h[:8], 16), h


def write_datasets(cfg):
    with create(cfg, f"{DBS}/DATASETS/part-m-00000") as out:
        for i in range(cfg.datasets):
            dn = person(i % 7)[2]
            out.write(
                f"{i + 1},{dataset(i)[0]},1,{i % 900},{i},{i % 8},1,{i % 5},1,null,null,null,"
                f"{1400000000 + i},{dn},{1450000000 + i},{dn}\n".encode()
            )


def write_files(cfg, part):
    with create(cfg, f"{DBS}/FILES/part-m-{part:05d}") as out:
        for i in range(cfg.files * part // PARTS, cfg.files * (part + 1) // PARTS):
            lfn, ds, size, h = catalogue_file(cfg, i)
            by = person(ds % 7)[2] if ds % 4 == 0 else "wmagent@agent.example.org"
            out.write(
                f"{i + 1},{lfn},1,{ds + 1},{i // 25},1,{int(h[8:16], 16)},{size // 50000},{size},null,"
                f"{h[16:24].lower()},NOTSET,0.0,null,null,{1400000000 + i // 4},{by}\n".encode()
            )


def metadata(rng, ms, producer):
    return {
        "_id": uuid(rng),
        "hostname": f"monit-amqsource-{below(rng, 8)}afa51de8d.example.org",
        "kafka_timestamp": ms + below(rng, 30000),
        "partition": str(below(rng, 20)),
        "producer": producer,
        "timestamp": ms,
        "topic": f"{producer}_raw",
        "type": "metric",
        "type_prefix": "raw",
        "version": "003",
    }


def aaa(rng, lfn, size, user, ms):
    took, read, ops = 1 + below(rng, 9000), below(rng, size), 1 + below(rng, 5000)
    d = {
        "activity": "r",
        "app_info": "",
        "client_domain": "example.org",
        "client_host": f"b6{below(rng, 9999):08x}",
        "end_time": ms,
        "file_lfn": lfn,
        "file_size": size,
        "is_transfer": False,
        "operation_time": took,
        "read_bytes_at_close": read,
    }
    for kind in ("read", "read_single", "read_vector", "write"):
        on = kind == "read" or kind == ("read_single" if ops % 2 else "read_vector")
        d.update(
            {
                f"{kind}_average": round(read / ops, 3) if on else 0.0,
                f"{kind}_bytes": read if on else 0,
                f"{kind}_max": ops * 131 if on else 0,
                f"{kind}_min": ops % 300 if on else 0,
                f"{kind}_operations": ops if on else 0,
                f"{kind}_sigma": round(read / ops / 3, 3) if on else 0.0,
            }
        )
    d.update(
        read_vector_count_average=0.0,
        read_vector_count_max=0,
        read_vector_count_min=0,
        read_vector_count_sigma=0.0,
        remote_access=ops % 3 == 0,
        server_domain="example.org",
        server_host=f"p05799459u{below(rng, 500):05d}",
        server_username="",
        start_time=ms - took * 1000,
        throughput=read / took,
        unique_id=uuid(rng) + "-2e48",
        user=user[0],
        user_dn=user[2] if ops % 10 else "",
        user_fqan="",
        user_role="",
        vo="cms",
        write_bytes_at_close=0,
    )
    return {
        "data": dict(sorted(d.items())),
        "metadata": {
            "event_timestamp": ms,
            "original-destination": "/topic/xrootd.cms.eos",
            **metadata(rng, ms, "xrootd"),
        },
    }


def cmssw(rng, lfn, size, user, ms):
    took, read, ops = 1 + below(rng, 9000), below(rng, size), 1 + below(rng, 5000)
    d = {
        "app_info": "",
        "client_domain": "example.org",
        "client_host": f"b6{below(rng, 9999):08x}",
        "end_date": str(ms),
        "end_time": ms // 1000,
        "fallback": "false",
        "file_lfn": "file:" + lfn if ops % 20 == 0 else lfn,
        "file_size": size,
        "insert_date": str(ms + 900),
        "read_bytes": read,
        "read_bytes_at_close": read,
        "read_single_average": round(read / ops / 9, 2),
        "read_single_bytes": read // 9,
        "read_single_operations": ops,
        "read_single_sigma": round(read / ops / 7, 2),
        "read_vector_average": round(read / ops, 2),
        "read_vector_bytes": read - read // 9,
        "read_vector_count_average": ops / 8,
        "read_vector_count_sigma": ops / 16,
        "read_vector_operations": ops // 3,
        "read_vector_sigma": round(read / ops / 3, 2),
        "server_domain": "example.org",
        "server_host": f"srv{below(rng, 500)}",
        "site_name": rng.choice(SITES),
        "start_date": str(ms - took * 1000),
        "start_time": ms // 1000 - took,
        "unique_id": uuid(rng).upper() + "-0",
        "user_dn": user[2],
    }
    if ops % 10 == 3:
        del d["start_time"]
    return {"data": d, "metadata": metadata(rng, ms, "cmssw_pop")}


EOS_UNUSED = """nwc nxlbwds nxlfwds rc_max rc_min rc_sigma rc_sum rs_op rsb_max rsb_min rsb_sigma rsb_sum
rv_op rvb_max rvb_min rvb_sigma rvb_sum rvt sxlbwdb sxlfwdb wb wb_max wb_min wb_sigma wt"""
EOS_ZEROS = dict.fromkeys(EOS_UNUSED.split(), "0")


def eos(rng, lfn, size, user, ms):
    """The layout that the original reads since 2020: flat keys, some of them with dots."""
    read, fid, host = below(rng, size), below(rng, 2**31), f"b6{below(rng, 9999):08x}"
    d = {
        "csize": size,
        "ctms": fid % 1000,
        "cts": ms // 1000,
        "fid": fid,
        "fsid": fid % 20000,
        "fstpath": f"/data07/{fid // 10000:08x}/{fid:08x}",
        "host": f"p0625393y{fid % 500}.example.org",
        "lid": 1048850,
        "log": uuid(rng),
        "nbwds": read % 145,
        "nfwds": read % 195,
        "nrc": read % 479,
        "osize": size,
        "otms": read % 1000,
        "ots": ms // 1000 - below(rng, 9000),
        "path": lfn,
        "rb": read,
        "rb_max": read % 524288,
        "rb_min": read % 300,
        "rb_sigma": read % 99991 / 4,
        "rgid": 1399,
        "rt": read % 9973 / 4,
        "ruid": user[0][4:],
        "sbwdb": read // 3,
        "sfwdb": read // 2,
        "sec.app": "",
        "sec.grps": "",
        "sec.host": f"{host}.example.org",
        "sec.info": user[2] if fid % 10 else "",
        "sec.name": user[0],
        "sec.prot": "gsi",
        "sec.role": "",
        "sec.vorg": "",
        "td": f"{user[0]}.{fid % 999}:510@{host}",
        **EOS_ZEROS,
    }
    return {"data": {k: str(v) for k, v in sorted(d.items())}, "metadata": metadata(rng, ms, "eos")}


def jm(rng, lfn, size, user, ms):
    took, task = 1 + below(rng, 40000), below(rng, 3000)
    values = [
        str(1672451388 + below(rng, 10**7)), lfn, "0", rng.choice(["Local", "Remote"]), "1", "EDM", "unknown", "0",
        str(602064 + task), "0", "Dummy", "DoesNotApply", "CMSSW", "CMSSW_9_2_4", "analysis", "analysis", "analysis",
        "analysis", "crab3", None, None, rng.choice(SITES), "PYCONDOR", "unknown", str(1566463230 + below(rng, 10**7)),
        uuid(rng) + "-367_0", str(35076445 + task), f"170412_{task:06d}:{user[0]}_crab_Moriond2017_ext2-v1", "0", "1",
        "0", ms, ms - took * 1000, ms, str(took) if took % 25 else None, f"{took * rng.random():.1f}", "0", "1",
        str(below(rng, 10**5)), "0", f"wn{below(rng, 9999)}.example.org", "Processing", user[0][4:], user[1],
    ]  # fmt: skip
    return dict(zip(JM_FIELDS, values, strict=True))


# name: (record maker, directory, file name). The directories are the ones data_collection.py opens.
STREAMS = {
    "AAA": (aaa, "project/monitoring/archive/xrootd/raw/gled/{y}/{m:02d}/{d:02d}", "part-{:05d}.json.gz"),
    "CMSSW": (
        cmssw,
        "project/monitoring/archive/cmssw_pop/raw/metric/year={y}/month={m}/day={d}",
        "part-{:05d}.json.gz",
    ),
    "EOS": (eos, "project/monitoring/archive/eos-report/logs/cms/{y}/{m:02d}/{d:02d}", "part-{:05d}.json.gz"),
    "CRAB": (jm, "project/awg/cms/jm-data-popularity/avro-snappy/year={y}/month={m}/day={d}", "part-m-{:05d}.avro"),
}


def write_stream(cfg, name, part):
    """Write one part and return how many distinct catalogued records it holds."""
    make, folder, filename = STREAMS[name]
    day = time.strptime(cfg.date, "%Y%m%d")
    rng, count, matched = random.Random(f"{cfg.seed}:{name}:{part}"), cfg.records // PARTS, 0

    def records():
        nonlocal matched
        recent = [None] * 4096
        for n in range(count):
            record = recent[below(rng, len(recent))] if rng.random() < 0.1 else None
            if record is None:
                known = rng.random() >= 0.1
                # Popularity is skewed, and the popular files are spread over the whole catalogue.
                i = int(rng.random() ** 4 * cfg.files) * 2654435761 % cfg.files if known else cfg.files + n
                lfn, _, size, _ = catalogue_file(cfg, i)
                ms = calendar.timegm(day) * 1000 + (part * count + n) * 86_400_000 // (count * PARTS)
                record = make(rng, lfn, size, person(int(rng.random() ** 2 * 2000)), ms)
                matched += known
            recent[n % len(recent)] = record
            yield record

    path = f"{folder.format(y=day.tm_year, m=day.tm_mon, d=day.tm_mday)}/{filename.format(part)}"
    with create(cfg, path) as out:
        if path.endswith(".avro"):
            fastavro.writer(
                out, JM_SCHEMA, records(), codec="snappy", sync_interval=64000, sync_marker=rng.randbytes(16)
            )
        else:
            with gzip.GzipFile("", "wb", 6, out, mtime=0) as packed:
                for record in records():
                    packed.write(msgspec.json.encode(record) + b"\n")
    return matched


def create(cfg, path):
    path = cfg.root / path
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.open("wb", buffering=1 << 20)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--root", type=Path, required=True)
    parser.add_argument("--date", default="20170412")
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--catalogue-scale", type=float, help="scale of the catalogue alone (default: --scale)")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=2)
    cfg = parser.parse_args()
    size = cfg.catalogue_scale or cfg.scale
    cfg.files, cfg.datasets, cfg.records = int(2e6 * size), max(1, int(2e4 * size)), int(3e5 * cfg.scale)
    write_datasets(cfg)
    with multiprocessing.Pool(cfg.jobs) as pool:
        pool.starmap(write_files, [(cfg, p) for p in range(PARTS)], 1)
        rows = {s: sum(pool.starmap(write_stream, [(cfg, s, p) for p in range(PARTS)], 1)) for s in STREAMS}
    (cfg.root / "expected.json").write_text(json.dumps(rows) + "\n")
    print(rows)


if __name__ == "__main__":
    main()
