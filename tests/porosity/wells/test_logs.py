import lasio
import numpy as np
import pandas as pd
import pytest

from fedrock.errors import DataError, UsageError
from fedrock.federation.task import load_task
from fedrock.federation.templates import load_plan
from fedrock.porosity.wells import las, logs, units
from fedrock.porosity.wells.logs import read_logs
from fedrock.porosity.wells.section import WellsSection

SETTINGS = load_task(load_plan("well-logs", {"features": ["DTC", "DEN", "NEU", "RDEP"]})).settings
NAN = np.nan
FEATURES = [[76.2, 2.5, 0.2, 10], [NAN, 2.25, 0.3, 100]]
CSV = "DEPTH,DTC,DEN,NEU,RDEP,PHIF\n999.25,76.2,2.5,0.2,10,0.1\n999,,2.25,0.3,100,0.25\n"
LAS = """~V
VERS. 2.0 :
WRAP. NO :
~W
NULL. -1234 :
WELL. A-1 :
LOC. X = 6065.5 Y = 60801 :
~C
DEPT.FT :
DT.US/M :
RHOB.K/M3 :
NPHI.% :
ILD.OHMM :
PHIT.PU :
~A
999.25 250 2500 20 10 10
999 -1234 2250 30 100 25
"""
SAME = {
    "clean.csv": CSV,
    "semicolons.csv": "Well A-1\n\n" + CSV.replace(",", ";").replace(".", ",").lower(),
    "null.csv": CSV.replace(",,", ",-999.25,"),
    "other null.csv": CSV.replace(",,", ",-9999,"),
    "units.csv": "MD,AC,RHOB,NPHI,RT,POR\nft,µs/m,kg/m³,p.u.,ohm.m,%\n"
    "999.25,250,2500,20,10,10\n999,,2250,30,100,25",
    "velocity.csv": CSV.replace("DTC", "Vp (km/s)").replace("76.2", "4"),
    "spliced.csv": "DEPTH,DTC,DEN,RHOB,NEU,RDEP,PHIF\n"
    "999.25,76.2,2.5,2.9,0.2,10,0.1\n999,,,2.25,0.3,100,0.25\n",
    "plain.LAS": LAS,
    "end of file.las": LAS + "\x1a",
    "words.las": LAS.replace("999 -1234", "999 ERR"),
    "undeclared null.las": LAS.replace("999 -1234", "999 -999.25"),
    "null like a depth.las": LAS.replace("-1234", "999.25"),
    "wrapped.las": LAS.replace("WRAP. NO", "WRAP. YES")
    .replace("999.25 ", "999.25\n")
    .replace("999 ", "999\n"),
    "twice.las": LAS.replace("~A", "DT.US/F :\n~A")
    .replace(" 10\n", " 10 90\n")
    .replace(" 25\n", " 25 -1234\n"),
}


def read(folder, files, **section):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    return read_logs([folder], SETTINGS, WellsSection(**section))


def neutron(value, heading="NPHI"):
    return f"DEN,{heading}\n" + f"2.4,{value}\n" * 30


@pytest.mark.parametrize("name", SAME)
def test_a_well_reads_the_same_in_every_form(tmp_path, name):
    found = read(tmp_path, {name: SAME[name]})
    np.testing.assert_allclose(found.features, FEATURES, rtol=1e-6)
    np.testing.assert_allclose(found.label, [0.1, 0.25])
    assert found.depth.tolist() == [999.25, 999]


def test_a_las_header_gives_the_well_its_place_and_the_unit_of_depth(tmp_path):
    found = read(tmp_path, {"x.las": LAS})
    assert found.names == ["A-1"] and found.position[0].tolist() == [6065.5, 60801]
    assert found.metres[1] == pytest.approx(999 * 0.3048)
    assert "DEN from RHOB, converted from K/M3 to g/cm3" in found.notes[0]


def test_wells_are_named_by_their_column_sheet_or_file(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        for sheet in ("one", "two"):
            pd.DataFrame({"DEN": [2.4], "NEU": [0.1]}).to_excel(book, sheet_name=sheet, index=False)
    files = {
        "all.csv": "Well Name,DEN\n07,2.1\nb,2.2\n07,2.3\nB,2.4\n",
        "c/log.csv": "DEN\n2.5",
        ".old.csv": CSV,
    }
    found = read(tmp_path, files)
    assert found.wells.tolist() == ["07", "b", "07", "b", "book/one", "book/two", "c/log"]
    assert np.isnan(found.features[:4, 2]).all()


def test_values_that_are_no_measurement_are_dropped_and_counted(tmp_path):
    found = read(tmp_path, {"a.csv": "DEN,PHIF\n" + "2.4,0.2\n" * 9 + "9999,1.4\n3.4,-0.01\n"})
    np.testing.assert_allclose(found.features[-2:, 1], [NAN, 3.4], rtol=1e-6)
    np.testing.assert_array_equal(found.label[-2:], [NAN, 0])
    assert "dropped 1 values of DEN" in found.notes[0] and "dropped 1 values of PHIF" in found.notes[0]


def test_a_site_adds_its_own_aliases_units_and_nulls_and_ignores_curves(tmp_path):
    files = {"a.csv": "mine,DEN,DTC\n20,2400,70\n-1,2500,70\n", "b.las": LAS}
    found = read(tmp_path, files, aliases={"neu": "Mine"}, units={"mine": "%"}, nulls=-1, ignore="den")
    np.testing.assert_allclose(found.features[:, 1:3], [[NAN, 0.2], [NAN, NAN], [NAN, 0.2], [NAN, 0.3]], 1e-6)


def test_files_that_are_not_logs_are_left_out_and_named(tmp_path):
    found = read(tmp_path, {"a.csv": CSV, "tops.csv": "Depth,Top\n5,Hugin\n", "notes.txt": "Hello"})
    assert found.names == ["a"]
    assert "notes.txt" in found.notes[1] and "tops.csv has none of the plan's features" in found.notes[2]


@pytest.mark.parametrize(
    ("files", "section", "cause"),
    [
        ({"a.csv": neutron(25)}, {}, r'NPHI in well a has no unit.*wells.units.NPHI: "%"'),
        ({"a.csv": "WELL,NEU\n" + "a,0.2\n" * 50 + "b,20\n"}, {}, "NEU in well b has no unit"),
        ({"a.csv": neutron(25, "NPHI (v/v)")}, {}, "is marked v/v.*Correct the unit"),
        ({"a.csv": neutron(900, "NPHI (cps)")}, {}, "is marked cps"),
        ({"a.csv": neutron(25), "b.csv": neutron(0.25)}, {"units": {"NEU": "%"}}, "in well b it fits"),
        ({"a.csv": neutron(25)}, {"units": {"NEU": "ft"}}, "not a form of v/v"),
        ({"a.csv": "WELL,DEN\na,2.4\n,2.5\n"}, {}, "line 3 has no well name"),
        ({"a.csv": "DEPTH,OTHER\n1,2\n"}, {}, "none of the plan's features, only DEPTH, OTHER"),
        ({"a.pdf": ""}, {}, "holds no well file"),
        ({"a.las": "Hello"}, {}, "not a whole LAS file"),
        ({"a.las": LAS[:-8]}, {}, "not a whole LAS file"),
        ({"a.las": LAS.replace("DT.US/M :\n", "")}, {}, "more columns of data"),
        ({"a.las": LAS.replace("~C\n", "~C\nMORE. :\n")}, {}, "fewer columns of data"),
    ],
)
def test_wells_that_would_be_misread_are_refused(tmp_path, files, section, cause):
    with pytest.raises(DataError, match=cause):
        read(tmp_path, files, **section)


def test_an_alias_for_no_curve_of_the_plan_is_refused(tmp_path):
    with pytest.raises(UsageError, match="DENS is none of the plan's DTC"):
        read(tmp_path, {"a.csv": CSV}, aliases={"DENS": "MINE"})


@pytest.mark.parametrize(
    ("module", "limit"), [(logs, "MAX_FILES"), (logs, "MAX_ROWS"), (las, "MAX_LAS_BYTES")]
)
def test_data_past_a_limit_is_refused(tmp_path, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 1)
    with pytest.raises(DataError, match="limit"):
        read(tmp_path, {"a.csv": CSV, "b.las": LAS})


@pytest.mark.parametrize(
    ("value", "old", "new", "expected"),
    [(254, "MM", "in", 10), (100, "mS/m", "OHM-M", 10), (10_000, "ft/s", "us/ft", 100), (3, "odd", "ODD", 3)],
)
def test_units_convert(value, old, new, expected):
    assert units.parse(old).convert(np.array(value), units.parse(new)) == pytest.approx(expected)


def test_written_las_is_read_back_by_lasio(tmp_path):
    depth = np.array([12.0, 11.5, 10.0])
    las.write(tmp_path / "o.las", "15/9\n~A: é", depth, "ft", {"lower": np.array([0.1, NAN, 0.3])}, "v/v")
    back = lasio.read(tmp_path / "o.las", encoding="utf-8")
    assert (back.well.WELL.value, back.well.STEP.value, back.curves[0].unit) == ("15/9 ~A é", 0, "ft")
    np.testing.assert_array_equal(back.data.T, [depth, [0.1, NAN, 0.3]])


def test_every_ordinary_form_of_las_is_read(real_data):
    section = WellsSection(aliases={"DTC": ["DT_STR", "C01"], "RDEP": "POPV"})
    found = read_logs([real_data / "las-forms"], SETTINGS, section)
    read_from = {origin.path.name for origin in found.origins}
    left_out = {path.name for path in (real_data / "las-forms").iterdir()} - read_from
    assert left_out == {"header_only.las", "6038187_v1.2_short.las"}  # No rows, and none of these curves.
    assert set(found.features[found.wells == "AAAAA_2", 1]) == {np.float32(2.55)}


def test_a_real_well_reads_alike_from_las_in_percent_and_csv_with_units(real_data):
    found = read_logs([real_data / "wells" / "other"], SETTINGS, WellsSection())
    deep = [found.features[(found.wells == name) & (found.metres > 3600)] for name in found.names]
    np.testing.assert_allclose(*(np.nanmedian(rows[:, :3], axis=0) for rows in deep), rtol=0.3)
