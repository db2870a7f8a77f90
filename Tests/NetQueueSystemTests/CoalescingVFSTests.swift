import FoundationEssentials
import NetQueueSystem
import TestSupport
import Testing

@Suite struct CoalescingVFSTests {
    private struct Abandoned: Error {}

    private static func body(_ number: Int) -> Data { Data(repeating: UInt8(number % 251), count: number * 37 % 9000) }

    /// The cache is tiny, so that a transaction writes pages early and reads them back. The log is short, so that
    /// checkpoints come often.
    @Test(arguments: [1, 7, 150]) func everyCommitIsInTheFilesWhenItReturns(rowsEach: Int) throws {
        let folder = try TemporaryFolder()
        let database = try SQLiteConnection(path: folder["live.db"], coalescingWrites: true)
        try database.execute(
            """
            PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
            PRAGMA cache_size = 5; PRAGMA wal_autocheckpoint = 20; CREATE TABLE items (body BLOB);
            """)
        func insert(_ numbers: Range<Int>) throws {
            for number in numbers {
                try database.statement("INSERT INTO items VALUES (?)").bind(Self.body(number)).run()
            }
            #expect(try bodies(in: database) == (0..<numbers.upperBound).map(Self.body))
        }

        for round in 0..<6 {
            let numbers = round * rowsEach..<(round + 1) * rowsEach
            #expect(throws: Abandoned.self) {
                try database.transaction {
                    try insert(numbers.lowerBound..<numbers.upperBound + 20)
                    throw Abandoned()
                }
            }
            try database.transaction { try insert(numbers) }

            for suffix in ["", "-wal"] {
                try Files.copy(folder["live.db"] + suffix, to: folder["\(round).db"] + suffix)
            }
            let copy = try SQLiteConnection(path: folder["\(round).db"])
            #expect(try copy.statement("PRAGMA integrity_check").first { $0.string(0) } == "ok")
            #expect(try bodies(in: copy) == (0..<numbers.upperBound).map(Self.body))
        }
    }

    private func bodies(in database: SQLiteConnection) throws -> [Data] {
        try database.statement("SELECT body FROM items ORDER BY rowid").all { $0.data(0) }
    }
}
