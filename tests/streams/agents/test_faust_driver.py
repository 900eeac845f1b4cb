from streams.agents import faust_driver


async def test_fetched_changelog_records_outlast_a_second_resume_but_not_a_rebalance(tmp_path):
    app = faust_driver.App("test", datadir=tmp_path, TableManager=faust_driver.TableManager)
    queue = app.tables.changelog_queue
    app.flow_control.resume()
    await queue.put("a record")

    app.flow_control.resume()
    assert queue.qsize() == 1

    app.flow_control.clear()
    assert queue.empty()
