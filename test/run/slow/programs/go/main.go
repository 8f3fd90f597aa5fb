package main

import (
	"bufio"
	"database/sql"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/mattn/go-sqlite3"
)

func run(db *sql.DB, line string) string {
	for _, statement := range strings.Split(line, ";") {
		if _, err := db.Exec(statement); err != nil {
			return err.Error()
		}
	}
	return "ok"
}

func main() {
	driver := "sqlite3"
	if path := os.Getenv("EXTENSION"); path != "" {
		driver = "gated"
		sql.Register("gated", &sqlite3.SQLiteDriver{Extensions: []string{path}})
	}
	threads, _ := strconv.Atoi(os.Args[2])
	pools := make([]*sql.DB, threads)
	for index := range pools {
		pools[index], _ = sql.Open(driver, os.Args[1])
		pools[index].SetMaxOpenConns(1)
	}
	answers := make(chan string)
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		for _, db := range pools {
			go func(db *sql.DB) { answers <- run(db, lines.Text()) }(db)
		}
		worst := "ok"
		for range pools {
			if answer := <-answers; answer != "ok" {
				worst = answer
			}
		}
		fmt.Println(worst)
	}
}
