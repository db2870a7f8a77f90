import FoundationEssentials
import NetQueueSystem
import Testing

@Suite struct SQLiteTests {
    private static let schema = ["CREATE TABLE items (name TEXT UNIQUE, size INTEGER, bytes BLOB)"]
    let database: SQLiteConnection

    init() throws {
        database = try SQLiteConnection(path: SQLiteConnection.inMemory)
        try database.migrate(Self.schema)
    }

    private func insert(_ name: String, size: Int? = nil, bytes: Data? = nil) throws {
        try database.statement("INSERT INTO items VALUES (?, ?, ?)").bind(name).bind(size).bind(bytes).run()
    }

    private func names() throws -> [String] { try database.statement("SELECT name FROM items").all { $0.string(0) } }

    @Test func valuesStayValues() throws {
        try insert("'); DROP TABLE items; --\0é", size: .min, bytes: Data())
        let row = try database.statement("SELECT * FROM items").first { ($0.string(0), $0.int(1), $0.isNull(2)) }
        #expect(try #require(row) == ("'); DROP TABLE items; --\0é", .min, false))
    }

    @Test func failedTransactionLeavesNothingAndHidesValues() throws {
        let error = #expect(throws: SQLiteError.self) {
            try database.transaction {
                try insert("secret")
                try insert("secret")
            }
        }
        #expect(error?.description.contains("secret") == false)
        try database.transaction { try insert("next") }
        #expect(try names() == ["next"])
    }

    @Test func fullDatabaseIsRecognisedAndRecovers() throws {
        try database.execute("PRAGMA max_page_count = 8")
        let error = #expect(throws: SQLiteError.self) {
            try database.transaction { try insert("large", bytes: Data(repeating: 1, count: 1 << 20)) }
        }
        #expect(error?.isDiskFull == true)
        try database.transaction { try insert("small") }
        #expect(try names() == ["small"])
    }

    @Test func migrationsApplyAllOrNone() throws {
        let insertion = "INSERT INTO items (name) VALUES ('once')"
        #expect(throws: SQLiteError.self) { try database.migrate(Self.schema + [insertion, "nonsense"]) }
        #expect(try database.formatVersion(supported: 9) == 1)
        for _ in 0..<2 { try database.migrate(Self.schema + [insertion]) }
        #expect(try names() == ["once"])
        #expect(throws: NewerFormatError.self) { try database.migrate(Self.schema) }
    }
}
