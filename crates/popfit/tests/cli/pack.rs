//! `popfit pack`

use serde_json::json;

use crate::desk::Desk;

/// The pin leaves one lowest packing.
const CLEAN: &str = "id,lower,upper,size,offset\na,0,3,8,0\nb,2,5,4,\nc,3,9,8,\n";
const PACKED: &str = "id,lower,upper,size,offset\na,0,3,8,0\nb,2,5,4,8\nc,3,9,8,0\n";

/// The height, and the file that is written.
#[track_caller]
fn pack(table: impl AsRef<[u8]>) -> (u64, String) {
    let desk = Desk::new();
    desk.write("in.csv", table);
    let height = desk.json("pack in.csv --out out.csv")["height"].as_u64().unwrap();
    (height, String::from_utf8_lossy(&desk.read("out.csv")).into_owned())
}

#[test]
fn says_the_height_and_how_good_it_is() {
    let desk = Desk::new();
    desk.write("in.csv", CLEAN);
    assert_eq!(
        desk.json("pack in.csv --out out.csv --seconds 60"),
        json!({ "height": 12, "lower_bound": 12, "proven_best": true, "buffers": 3 })
    );
    let (stdout, _) = desk.popfit("pack in.csv --out in.csv", 0);
    assert!(stdout.contains("(12 bytes)") && stdout.contains("is proven"), "{stdout}");
    assert_eq!(desk.read("in.csv"), PACKED.as_bytes());
}

#[test]
fn keeps_rows_and_extra_columns() {
    let desk = Desk::new();
    desk.write("in.csv", b"size,note,upper,lower,id\n4,\"x, \"\"y\"\"\",1,0,caf\xe9\n4,,2,1,caf\xe8\n");
    assert!(desk.popfit("pack in.csv --out out.csv", 0).1.contains("play no part: [\"note\"]"));
    assert_eq!(
        desk.read("out.csv"),
        b"size,note,upper,lower,id,offset\n4,\"x, \"\"y\"\"\",1,0,caf\xe9,0\n4,,2,1,caf\xe8,0\n"
    );
    assert_eq!(pack("id,lower,upper,size\n"), (0, "id,lower,upper,size,offset\n".into()));
}

#[test]
fn optional_and_older_columns_mean_what_they_do_to_minimalloc() {
    for (table, height) in [
        ("id,lower,upper,size\na,0,3,4\nb,3,9,4", 4),
        ("id,lower,upper,size\na,0,2,4\nb,1,3,4\ntotal,3,4,8", 8),
        ("buffer,start,end,size\na,0,3,4\nb,3,9,4", 8),
        ("buffer_id,begin,end,size\na,0,2,4\nb,3,3,4", 4),
        ("id,lower,upper,size,alignment\na,0,1,3,8\nb,0,1,3,8", 11),
        ("id,lower,upper,size,offset\na,0,1,4,100.0\nb,0,1,4,", 104),
        ("id,lower,upper,size,hint\na,0,1,4,-1\nb,0,1,4,1000", 8),
        ("id,lower,upper,size,gaps\na,0,9,4,1-2 3-6\nb,3,6,4,", 4),
        ("id,start,end,size,gaps\na,0,9,4,3-6\nb,3,6,4,", 4),
        ("id,lower,upper,size,gaps\na,-9,9,4,-5--2\nb,-5,-2,4,", 4),
        ("id,lower,upper,size,gaps\na,0,9,4,3-6@0:1\nb,3,6,4,", 5),
    ] {
        assert_eq!(pack(table).0, height, "{table}");
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let utf16: Vec<_> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(pack(utf16), (12, PACKED.into()));
    for table in [
        format!("\u{feff}{CLEAN}"),
        format!("Buffers by size\n\n{CLEAN},,,,\n\n"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace(",\n", "\n"),
    ] {
        assert_eq!(pack(&table), (12, PACKED.into()), "{table}");
    }
    for separator in [";", "\t", "|"] {
        assert_eq!(pack(CLEAN.replace(',', separator)), (12, PACKED.replace(',', separator)));
    }
    assert_eq!(pack(CLEAN.to_uppercase()), (12, PACKED.to_uppercase()));
    assert_eq!(pack(CLEAN.replace(',', ", ")).0, 12);
}

#[test]
fn when_nothing_fits_the_output_stays_as_it_was() {
    let desk = Desk::new();
    desk.write("in.csv", "id,lower,upper,size\na,0,2,1000\nb,1,3,24\n");
    desk.write("out.csv", "precious");
    desk.refuses(
        "pack in.csv --capacity 1KB --out out.csv",
        "no packing fits in 1000 bytes: the best height found is 1024 and the lower bound is 1024",
    );
    assert_eq!(desk.read("out.csv"), b"precious");
    assert_eq!(desk.json("pack in.csv --capacity 1KiB --out out.csv")["height"], 1024);
}

#[test]
fn a_bad_row_is_named_with_its_line_id_and_value() {
    let desk = Desk::new();
    for (row, cause) in [
        ("b,0,9,-4", r#"size "-4" is negative"#),
        ("b,0,9,1.000", r#"size "1.000" is not a whole number"#),
        ("b,0,9,99999999999999999999", r#"size "99999999999999999999" does not fit"#),
        ("b,0,9,9999999999999999999", r#"with size "9999999999999999999", the sizes"#),
        ("b,0,,4", "upper is empty"),
        ("b,5,2,4", r#"upper "2" is before lower "5""#),
        ("b,0,9,4,0", r#"alignment "0" is impossible"#),
        ("b,0,9,4,8,12", r#"offset "12" is no multiple of alignment "8""#),
        ("b,0,9,4,1,2", r#"offset "2" pins it onto line 2, buffer "a" at offset "0""#),
        ("b,0,9,4,1,,3", r#"the gap "3" is neither"#),
        ("b,0,9,4,1,,3-12", r#"gaps "3-12" must run forwards"#),
        ("b,0,9,4,1,,3-5@0:8", r#"the bytes kept in gaps "3-5@0:8""#),
        ("b,0,9,4,1,,,7", r#""7" lies beyond the header's 7 columns"#),
    ] {
        desk.write(
            "in.csv",
            format!("id,lower,upper,size,alignment,offset,gaps\r\na,0,9,4,1,0,\r\n\r\n{row}\r\n"),
        );
        desk.refuses("pack in.csv --out out.csv", &format!("in.csv: line 4, buffer \"b\": {cause}"));
    }
}

#[test]
fn a_bad_table_or_option_is_refused() {
    let desk = Desk::new();
    for (table, cause) in [
        ("", "it is empty"),
        ("PK\u{3}\u{4}\0", "save it as CSV"),
        ("id,lower,upper,bytes\na,0,1,4\n", "line 1: the header has no column size"),
        ("id,lower,upper,end,size\na,0,1,1,4\n", r#"the columns "upper" and "end" give the same thing"#),
        ("id,lower,upper,size\na,0,1,4\na,1,2,4\n", "line 3, buffer \"a\": the id is taken by line 2"),
        ("id,lower,upper,size\na,0,2,4\nb,1,3,4\nTotal,1,5,8\n", "\"Total\": it adds up the rows above"),
        ("id,lower,upper,size\na,0,3,8\nb,2,5,4\nTotal,0,5,12\n", "\"Total\": it adds up the rows above"),
        ("id,lower,upper,size,note\na,0,3,8,\"big\nb,0,3,8,x\n", "line 2: a quote is still open"),
        ("a,0,1,4\nid,lower,upper,size\nz,0,1,4\n", "line 1: a buffer stands above the header"),
    ] {
        desk.write("in.csv", table);
        desk.refuses("pack in.csv --out out.csv", cause);
    }
    desk.refuses("pack absent.csv --out out.csv", "cannot read absent.csv");
    for option in ["--capacity lots", "--seconds=-1", "--seconds nan", "--separator ab"] {
        assert!(desk.popfit(&format!("pack in.csv --out out.csv {option}"), 2).1.contains("invalid value"));
    }
}

#[cfg(unix)]
#[test]
fn an_output_keeps_its_links_and_permissions_and_only_a_regular_file_is_replaced() {
    use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};

    let desk = Desk::new();
    let path = |file| desk.0.path().join(file);
    desk.write("in.csv", CLEAN);
    std::fs::set_permissions(path("in.csv"), PermissionsExt::from_mode(0o600)).unwrap();
    symlink("in.csv", path("link.csv")).unwrap();
    desk.popfit("pack link.csv --out link.csv", 0);
    assert!(path("link.csv").is_symlink());
    assert_eq!(desk.read("in.csv"), PACKED.as_bytes());
    assert_eq!(path("in.csv").metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let _listener = std::os::unix::net::UnixListener::bind(path("socket")).unwrap();
    desk.refuses("pack in.csv --out socket", "cannot write socket");
    assert!(path("socket").metadata().unwrap().file_type().is_socket());
}
