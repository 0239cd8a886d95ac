import io
import json
import subprocess
import sys

import fastavro
import pytest

from tests.collect.site import DAY, lines
from tests.support import ROOT

DBS = "project/awg/cms/CMS_DBS3_PROD_{}/current"
LOGS = "project/monitoring/archive"
AAA = f"{LOGS}/xrootd/raw/gled/2017/04/12/part-0"
BENCH = ROOT / "benchmarks/collect"


def write_catalogue(site, names, instance="GLOBAL", dataset="/Prim/Proc-v1/AOD"):
    rows = (f"{n},{name},1,5,{n},1,0,0,1000,null,/O=Example, Physics" for n, name in enumerate(names))
    site.write(f"{DBS.format(instance)}/FILES/part-m-00000", lines(*rows))
    site.write(f"{DBS.format(instance)}/DATASETS/part-m-00000", lines(f"5,{dataset},1,/O=Example, Physics"))


def collect(site, *flags, **options):
    return site.tailrace("collect", "--date", "20170412", "--fout", "out", "--root", ".", *flags, **options)


def as_avro(record):
    fields = [
        {"name": name, "type": ["null", "long" if isinstance(value, int) else "string"]}
        for name, value in record.items()
    ]
    fastavro.writer(file := io.BytesIO(), {"type": "record", "name": "R", "fields": fields}, [record], codec="snappy")
    return file.getvalue()


def test_each_real_layout_gives_its_row(site, shared_data):
    texts = {path.stem: path.read_text() for path in (shared_data / "cms").iterdir()}
    real = {name: json.loads(text) for name, text in texts.items()}
    flat = {"data": {"path": "/store/flat.root", "sec.info": "/CN=Flat"}, "metadata": {"timestamp": 5, "path": "cms"}}
    paths = [real["eos_2017"]["data"].split("&")[1][5:], real["eos_2019a"]["data"]["eos.path"]]
    paths += [real["eos_2019b"]["data"]["eos_path"], "/store/flat.root", real["aaa_xrootd"]["data"]["file_lfn"]]
    names = [path.removeprefix("/eos/cms") for path in paths]
    write_catalogue(site, [*names, "/s.root", "/store/file.root"])
    site.write(AAA, texts["aaa_xrootd"])
    eos = texts["eos_2017"] + texts["eos_2019a"] + texts["eos_2019b"] + lines(flat)
    site.write(f"{LOGS}/eos/logs/reports/cms/2017/04/12/part-0", eos)
    for folder, name in (("cmssw-popularity", "cmssw"), ("jm-data-popularity", "crab_jm")):
        site.write(f"project/awg/cms/{folder}/avro-snappy/year=2017/month=4/day=12/part-m-0.avro", as_avro(real[name]))
    collect(site)
    user = "/DC=ch/DC=cern/OU=Organic Units/OU=Users/CN=user1/CN=100001/CN=Example User"
    expected = {
        "AAA": [
            "file_name,file_size,user_dn,start_time,end_time,read_bytes,source",
            f'{names[4]},189272229,"",1491789025000,1491789715000,0,xrootd',
        ],
        "CMSSW": [
            "file_name,file_size,site_name,user_dn,start_time,end_time,read_bytes,source",
            "/s.root,3865077537,T2_FR_IPHC,/DC=1000000001/CN=1000000002,1488325657,1488326400,438385807,cmssw",
        ],
        "EOS": [
            "file_name,user_dn,source,start_time,end_time,file_size",
            f"{names[0]},{user},eos,1491789689562,1491789689562,1000",
            f'{names[1]},"",eos,1548009771000,1548009771000,1000',
            f'{names[2]},"",eos,1549043126000,1549043126000,1000',
            "/store/flat.root,/CN=Flat,eos,5,5,1000",
        ],
        "CRAB": [
            "file_name,site_name,wc,cpu,start_time,end_time,source,file_size",
            "/store/file.root,T0_CH_CERN,820.0,1694.3,1488374686000,1488375506000,crab,1000",
        ],
    }
    for stream, (header, *rows) in expected.items():
        assert site.text(stream) == lines(f"{header},primds,procds,tier", *(f"{row},Prim,Proc-v1,AOD" for row in rows))


def test_a_name_joins_whatever_its_prefix_and_inst_picks_the_catalogue(site):
    prefixes = ["", "file:", "/", "/eos/cms", "root://host:1094/", "root://eos.example.org//eos/cms", "file://"]
    site.write(AAA, lines(*({"data": {"file_lfn": f"{prefix}/store/a//b.root"}} for prefix in prefixes)))
    write_catalogue(site, ["/store/a//b.root"], "PHYS03", "/User/Own-v1/USER")
    collect(site, "--streams", "aaa", "--inst", "phys03")
    assert site.text("AAA").splitlines()[1:] == ["/store/a//b.root,null,null,null,null,null,xrootd,User,Own-v1,USER"]
    assert site.account("AAA") == {"read": 7, "written": 1, "duplicates": 6}


@pytest.mark.slow
def test_uniform_gives_the_ideal_record_with_whole_replicas_counted(site):
    names = ["/store/two.root", "/store/partial.root", "/store/nowhere.root"]
    write_catalogue(site, names)
    site.write(f"{DBS.format('GLOBAL')}/BLOCKS/part-m-00000", lines(*(f"{n},/block#{n},x" for n in range(3))))
    records = ({"data": {"file_lfn": name, "file_size": 9, "site_name": "T2", "end_time": 3}} for name in names)
    site.write(f"{LOGS}/cmssw_pop/raw/metric/2017/4/12/part-0", lines(*records))
    collect(site, "--uniform", "--streams", "CMSSW")
    assert site.text("CMSSW").splitlines()[:2] == [
        "file_name,file_size,primds,procds,tier,site_name,file_replicas,user_dn,start_time,end_time,read_bytes,cpu,wc,source",
        "/store/two.root,9,Prim,Proc-v1,AOD,T2,null,null,null,3000,null,null,null,cmssw",
    ]
    held = [(0, "A", 4), (0, "A", 4), (0, "B", 4), (0, "C", 3), (1, "A", 1)]
    snapshot = (f"{'x,' * 6}/block#{block},x,4,{'x,' * 4}{node},{'x,' * 6}{files},x" for block, node, files in held)
    site.write(f"project/awg/cms/phedex/block-replicas-snapshots/csv/time={DAY}_03h/part-m-00000", lines(*snapshot))
    collect(site, "--uniform", "--streams", "CMSSW")
    assert site.values("CMSSW", "file_replicas") == ["2", "0", "0"]


@pytest.mark.slow
def test_the_rows_equal_those_of_the_duckdb_and_polars_programs(site):
    day = site.folder / "day"
    subprocess.run([sys.executable, BENCH / "make_day.py", "--root", day, "--scale", "0.01", "--jobs", "1"], check=True)
    site.write("cms.yaml", site.tailrace("collect", "--print").stdout)
    flags = ["--root", day, "--date", "20170412", "--fout"]
    site.tailrace("collect", "cms.yaml", *flags, "out")
    for peer in ("duckdb", "polars"):
        subprocess.run([sys.executable, BENCH / f"peer_{peer}.py", *flags, site.folder / peer], check=True)
        for stream, count in json.loads((day / "expected.json").read_text()).items():
            (theirs,) = (site.folder / peer / stream).glob("*/*/*/part-*")
            ours = site.text(stream).replace(",null", ",").splitlines()
            assert sorted(ours) == sorted(theirs.read_text().splitlines()), peer
            assert len(ours) == count + 1
