//! An ISO 9660 image of a few files in one folder, with Joliet for their real names. Offsets are those of ECMA-119.

const SECTOR: usize = 2048;
const FIRST_DESCRIPTOR: usize = 16;
/// After a descriptor for each of the two trees, and the one that ends them.
const FIRST_TREE: usize = FIRST_DESCRIPTOR + 3;
/// A path table in each byte order, and the root folder.
const SECTORS_OF_TREE: usize = 3;
const FIRST_FILE: usize = FIRST_TREE + 2 * SECTORS_OF_TREE;

#[derive(Clone, Copy)]
enum Tree {
    Primary,
    Joliet,
}

impl Tree {
    fn encode(self, text: &str) -> Vec<u8> {
        match self {
            Tree::Primary => text.into(),
            Tree::Joliet => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        }
    }

    fn file_name(self, name: &str) -> Vec<u8> {
        match self {
            Tree::Primary => format!("{}.;1", name.to_uppercase()).into(),
            Tree::Joliet => self.encode(name),
        }
    }
}

fn both_orders_16(number: usize) -> Vec<u8> {
    [(number as u16).to_le_bytes(), (number as u16).to_be_bytes()].concat()
}

fn both_orders_32(number: usize) -> Vec<u8> {
    [(number as u32).to_le_bytes(), (number as u32).to_be_bytes()].concat()
}

fn directory_record(name: &[u8], sector: usize, length: usize, is_folder: bool) -> Vec<u8> {
    const EPOCH: [u8; 7] = [70, 1, 1, 0, 0, 0, 0];
    let size = (33 + name.len()).next_multiple_of(2);
    let mut record = [
        &[size as u8, 0][..],
        &both_orders_32(sector),
        &both_orders_32(length),
        &EPOCH,
        &[if is_folder { 2 } else { 0 }, 0, 0],
        &both_orders_16(1),
        &[name.len() as u8],
        name,
    ]
    .concat();
    record.resize(size, 0);
    record
}

/// The names are short, in lower case, and sorted.
pub fn image(label: &'static str, files: &[(&'static str, String)]) -> Vec<u8> {
    let (mut image, mut starts) = (vec![0; FIRST_FILE * SECTOR], Vec::new());
    for (_, content) in files {
        starts.push(image.len() / SECTOR);
        image.extend(content.bytes());
        image.resize(image.len().next_multiple_of(SECTOR), 0);
    }
    let sectors = image.len() / SECTOR;
    let mut put = |sector: usize, offset: usize, bytes: &[u8]| {
        image[sector * SECTOR + offset..][..bytes.len()].copy_from_slice(bytes);
    };
    for (position, tree) in [Tree::Primary, Tree::Joliet].into_iter().enumerate() {
        let (descriptor, table) = (FIRST_DESCRIPTOR + position, FIRST_TREE + position * SECTORS_OF_TREE);
        let root = table + 2;
        let entries = files.iter().zip(&starts);
        let records = entries
            .flat_map(|((name, content), start)| directory_record(&tree.file_name(name), *start, content.len(), false));
        let [itself, parent] = [0, 1].map(|name| directory_record(&[name], root, SECTOR, true));
        put(root, 0, &[itself.clone(), parent, records.collect()].concat());
        put(table, 0, &[&[1, 0][..], &(root as u32).to_le_bytes(), &1u16.to_le_bytes()].concat());
        put(table + 1, 0, &[&[1, 0][..], &(root as u32).to_be_bytes(), &1u16.to_be_bytes()].concat());

        let padded = |text: &str, length: usize| tree.encode(&format!("{text:length$}"))[..length].to_vec();
        put(descriptor, 0, &[&[position as u8 + 1][..], b"CD001\x01"].concat());
        put(descriptor, 8, &padded("", 32));
        put(descriptor, 40, &padded(label, 32));
        put(descriptor, 80, &both_orders_32(sectors));
        if let Tree::Joliet = tree {
            put(descriptor, 88, b"%/E");
        }
        // One volume in the set, this one; the size of a block; that of a path table; and where the two tables are.
        put(
            descriptor,
            120,
            &[both_orders_16(1), both_orders_16(1), both_orders_16(SECTOR), both_orders_32(10)].concat(),
        );
        put(descriptor, 140, &(table as u32).to_le_bytes());
        put(descriptor, 148, &(table as u32 + 1).to_be_bytes());
        put(descriptor, 156, &itself);
        // It names no publisher or the like, and none of its four dates.
        put(descriptor, 190, &padded("", 623));
        put(descriptor, 813, &b"0000000000000000\0".repeat(4));
        put(descriptor, 881, &[1]);
    }
    put(FIRST_DESCRIPTOR + 2, 0, b"\xffCD001\x01");
    image
}
